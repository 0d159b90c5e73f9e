import { checkFields, invalid } from '@tokenweir/common';
import { isObject } from '../json.js';
import { canonicalModel } from '../model-name.js';
import { flatTariff, isFree, listedTariff, PRICE_FIELDS, type Price, type Tariff } from './tariffs.js';

/** Dearer than all but a few models, so that an unpriced one cannot slip past a budget. */
const FALLBACK_PRICE: Price = { input: 30, output: 150 };
const FALLBACK = flatTariff(FALLBACK_PRICE);

/** Listed prices change on the hour or the half hour: by the time of day, or from a date. */
const LOOKUP_LIFE_MS = 30 * 60_000;
const MAX_LOOKUPS = 2000;

/** The user's prices, on top of the list's. Models go by their canonical names. */
export class Pricing {
  readonly #own = new Map<string, Tariff>();
  readonly #listed = new Map<string, Tariff | undefined>();
  readonly #now: () => number;
  readonly #onUnpriced: (message: string, model: string | undefined) => void;
  #lookupsEndAt = 0;

  constructor(prices: unknown, now: () => number, onUnpriced: (message: string, model: string | undefined) => void) {
    this.#now = now;
    this.#onUnpriced = onUnpriced;
    if (!isObject(prices)) throw invalid('prices', "an object such as { 'my-model': { input: 2, output: 8 } }", prices);
    for (const [model, price] of Object.entries(prices)) {
      checkFields(`prices['${model}']`, price, PRICE_FIELDS);
      for (const field of PRICE_FIELDS) {
        const value = (price as Price)[field];
        const isMissing = value === undefined && field !== 'input' && field !== 'output';
        if (isMissing || (Number.isFinite(value) && value! >= 0)) continue;
        throw invalid(
          `prices['${model}'].${field}`,
          `USD ${field.startsWith('thousand') ? 'per thousand' : 'per million tokens'}, at least 0`,
          value,
        );
      }
      this.#own.set(canonicalModel(model), flatTariff({ ...(price as Price) }));
    }
  }

  /** The prices for a call that asked for `requested`, and that the provider says `served` answered. */
  tariffOf(requested: string | undefined, served: string | undefined = requested): Tariff {
    // A name that only the user has priced is a deployment or an alias, whose price covers whatever serves it.
    const aliased = served !== requested && !this.#lookUp(requested) ? this.#ownOf(requested) : undefined;
    const tariff =
      this.#ownOf(served) ?? aliased ?? this.#lookUp(served) ?? this.#ownOf(requested) ?? this.#lookUp(requested);
    if (tariff) return tariff;
    const subject = served === undefined ? 'A call that names no model' : `The model ${JSON.stringify(served)}`;
    const message =
      `${subject} has no price, so it is charged $${FALLBACK_PRICE.input} and $${FALLBACK_PRICE.output} per million ` +
      "input and output tokens. Name the model, or add it to the limiter's prices.";
    this.#onUnpriced(message, served);
    return FALLBACK;
  }

  /**
   * Like `tariffOf`, when `requested` is only the client's word. That counts only if nothing else names the model, and it
   * never makes a call free.
   */
  tariffOfUnconfirmed(requested: string | undefined, served: string | undefined): Tariff {
    const tariff = this.tariffOf(served ?? requested);
    return served === undefined && isFree(tariff) ? this.tariffOf(undefined) : tariff;
  }

  /** Whether `tariff` is the one for models that have no price. */
  isFallback(tariff: Tariff): boolean {
    return tariff === FALLBACK;
  }

  #ownOf(model: string | undefined): Tariff | undefined {
    return model === undefined ? undefined : this.#own.get(model);
  }

  #lookUp(model: string | undefined): Tariff | undefined {
    if (model === undefined) return undefined;
    const now = this.#now();
    if (now >= this.#lookupsEndAt || this.#listed.size >= MAX_LOOKUPS) {
      this.#listed.clear();
      this.#lookupsEndAt = (Math.floor(now / LOOKUP_LIFE_MS) + 1) * LOOKUP_LIFE_MS;
    }
    if (!this.#listed.has(model)) this.#listed.set(model, listedTariff(model, now));
    return this.#listed.get(model);
  }
}
