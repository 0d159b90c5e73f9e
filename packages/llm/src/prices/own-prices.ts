import { checkFields, invalid } from '@tokenweir/common';
import { isObject } from '../json.js';
import { canonicalModel } from '../model-name.js';
import { findTariff, hostIn, isBedrockId } from './hosts.js';
import type { Service } from './list.js';
import {
  FALLBACK,
  INPUT_PRICES,
  mapPrices,
  OUTPUT_PRICES,
  PRICE_FIELDS,
  type Price,
  type Tariff,
  tariffOf,
  UNIT_FIELDS,
} from './tariff.js';

const TOKEN_PRICES: readonly (keyof Price)[] = [...INPUT_PRICES, ...OUTPUT_PRICES];

function checkPrice(option: string, price: Price): void {
  checkFields(option, price, PRICE_FIELDS);
  const given = PRICE_FIELDS.filter((field) => price[field] !== undefined);
  // Only a price for work that is not tokens can do without `input` and `output`.
  const isByUnit =
    given.some((field) => UNIT_FIELDS.includes(field)) && !given.some((field) => TOKEN_PRICES.includes(field));
  for (const field of new Set(isByUnit ? given : (['input', 'output', ...given] as const))) {
    if (Number.isFinite(price[field]) && price[field]! >= 0) continue;
    const unit = TOKEN_PRICES.includes(field) ? 'USD per million tokens' : 'USD';
    throw invalid(`${option}.${field}`, `${unit}, at least 0`, price[field]);
  }
}

/** The limiter's `prices` option. */
export class OwnPrices {
  readonly #byName = new Map<string, Price>();
  /** By canonical name: the spellings that have a price, with the plain one first. */
  readonly #spellings = new Map<string, string[]>();

  constructor(prices: unknown) {
    if (!isObject(prices)) throw invalid('prices', "an object such as { 'my-model': { input: 2, output: 8 } }", prices);
    for (const [model, given] of Object.entries(prices)) {
      checkPrice(`prices['${model}']`, given as Price);
      const price = Object.fromEntries(Object.entries(given as Price).filter(([, usd]) => usd !== undefined));
      const [name, canonical] = [model.trim().toLowerCase(), canonicalModel(model)];
      this.#byName.set(name, price);
      const others = this.#spellings.get(canonical) ?? [];
      this.#spellings.set(canonical, name === canonical ? [name, ...others] : [...others, name]);
    }
  }

  /** Whether there is a price for this very spelling, which says more than the model's plain name does. */
  has(model: string): boolean {
    return this.#byName.has(model) && model !== canonicalModel(model);
  }

  /** The price for a model in lower case: at that host, by that very name, or by another spelling of it. */
  find(model: string | undefined, providerId: string | undefined, service: Service): Price | undefined {
    if (model === undefined) return undefined;
    const canonical = canonicalModel(model);
    const names = [`${providerId}/${model}`, model, `${providerId}/${canonical}`];
    const name =
      names.find((each) => this.#byName.has(each)) ??
      this.#spellings.get(canonical)?.find((each) => each === canonical || standsFor(each, model, providerId, service));
    return this.#byName.get(name!);
  }
}

/** A spelling stands for another unless it names a different host, or a snapshot that the list prices apart. */
function standsFor(spelling: string, model: string, providerId: string | undefined, service: Service): boolean {
  const [ownHost, host] = [hostIn(spelling), providerId ?? hostIn(model)];
  if (ownHost && host && ownHost !== host) return false;
  const [own, other] = [spelling, model].map((name) => findTariff(name, host ?? ownHost, service)?.bands.at(-1)?.price);
  return !own || !other || own.input === other.input || isBedrockId(spelling);
}

/**
 * The user's price in place of a listed one. What it leaves out keeps its ratio to plain input or output, and so do long
 * prompts and service tiers. `standard` is the list's tariff for the standard tier, and `listed` for the call's.
 */
export function overriding(own: Price, standard: Tariff | undefined, listed: Tariff | undefined): Tariff {
  if (own.input === undefined) {
    return { ...mapPrices(listed ?? FALLBACK, (price) => ({ ...price, ...own }), 'prices'), unitsCoverTokens: true };
  }
  const base = standard?.bands.at(-1)?.price;
  const flat = tariffOf([{ above: -1, price: own }], 'prices');
  if (!base?.input || !listed || flat.isFree) return flat;
  return mapPrices(
    listed,
    (price) => {
      const result = { ...price, ...own };
      for (const field of TOKEN_PRICES) {
        const plain = (INPUT_PRICES as readonly string[]).includes(field) ? 'input' : 'output';
        const anchor = own[field] === undefined ? plain : field;
        if (price[field] && base[anchor]) result[field] = (own[anchor]! * price[field]) / base[anchor];
      }
      return result;
    },
    'prices',
  );
}
