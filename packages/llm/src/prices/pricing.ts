import { copyOf } from '@tokenweir/common';
import type { Hints } from '../hints.js';
import { boundedName, canonicalModel } from '../model-name.js';
import type { Usage } from '../usage.js';
import { findTariff, hostIn, isBedrockId } from './hosts.js';
import { listVersion, providerNamed, type Service } from './list.js';
import { OwnPrices, overriding } from './own-prices.js';
import { findRelative } from './relatives.js';
import { costOf, FALLBACK, FALLBACK_PRICE, type Tariff, tariffOf } from './tariff.js';

/** Listed prices change on the hour or the half hour: by the time of day, or from a date. */
const LOOKUP_LIFE_MS = 30 * 60_000;
const MAX_LOOKUPS = 2000;

/** Ollama runs models on the user's own machine. Its usual port tells it apart where only a URL is known. */
const OLLAMA = /^\s*ollama\s*$|^https?:\/\/[^/]+:11434(\/|$)/i;
const LOCAL = tariffOf([{ above: -1, price: {} }], 'list', 'ollama');

/** What a call's request says that bears on its price. */
export interface PricedCall {
  /** When it began. Some prices depend on the time. */
  readonly at: number;
  /** The model as the request spells it. */
  readonly modelId: string | undefined;
  /** The name or URL of its host. */
  readonly provider: string | undefined;
  readonly hints: Pick<Hints, 'isUnpriced' | 'tier' | 'region' | 'discount' | 'isModelUnconfirmed'>;
}

/** What a call cost, and where that figure came from. */
export interface Cost {
  readonly picodollars: number;
  readonly source: Tariff['source'] | 'provider';
  readonly provider: string | undefined;
}

type Served = Pick<Usage, 'model' | 'provider' | 'tier' | 'region'>;
type Warn = (code: 'unpriced_model' | 'unknown_provider', message: string, subject: string | undefined) => void;

/** A question to the price list, and its answer. */
interface Lookup extends Record<'asked' | 'answered' | 'provider' | 'tier' | 'region', string | undefined> {
  readonly tariff: Tariff;
}

/** The user's prices, on top of the list's. */
export class Pricing {
  readonly #own: OwnPrices;
  /** By the model that served, or else by the one that was asked for. Joining the fields into one text cost 0.4 µs. */
  readonly #known = new Map<string | undefined, Lookup[]>();
  #lookups = 0;
  /** When the latest call began. A call that ends late must not bring back the prices of an earlier time. */
  #now = 0;
  readonly #warn: Warn;
  #knownUntil = 0;
  #listVersion = listVersion();

  constructor(prices: unknown, warn: Warn) {
    this.#own = new OwnPrices(prices);
    this.#warn = warn;
  }

  /** A cost that the provider states comes before the list's, but not before the user's own price. */
  costOf(call: PricedCall, usage: Usage): Cost {
    const tariff = this.tariffOf(call, usage);
    const { source, provider } = tariff;
    if (usage.usd !== undefined && source !== 'prices') {
      return { picodollars: Math.round(usage.usd * 1e12), source: 'provider', provider: undefined };
    }
    if (!usage.billedAs?.length) return { picodollars: costOf(usage, tariff), source, provider };
    const picodollars = usage.billedAs.reduce((sum, part) => sum + this.#costOfPart(call, usage, part), 0);
    return { picodollars, source, provider };
  }

  /** A part was served as the whole was, unless it says otherwise. Another model does not share the whole's tier. */
  #costOfPart(call: PricedCall, whole: Usage, part: Usage): number {
    const { provider, region, tier } = whole;
    const { model = whole.model } = part;
    const isSameModel = !part.model || canonicalModel(part.model) === canonicalModel(whole.model ?? call.modelId ?? '');
    return isSameModel
      ? this.costOf(call, { provider, region, tier, ...part, model }).picodollars
      : this.costOf({ ...call, modelId: undefined }, { provider, region, tier: 'standard', ...part }).picodollars;
  }

  /** Whether the user or the list has a price for that very name. */
  hasPrice(model: string): boolean {
    const service = { tier: undefined, region: undefined, now: this.#now };
    return this.#own.has(model) || findTariff(model, undefined, service) !== undefined;
  }

  /** The prices for a call. What its reply says of how it was `served` comes before what it asked for. */
  tariffOf({ at, modelId, provider: askedOf, hints }: PricedCall, served: Served = {}): Tariff {
    if (hints.isUnpriced) return FALLBACK;
    // The client's word for the model counts only if nothing else names one, and it never makes a call free.
    const isClientsWord = hints.isModelUnconfirmed && served.model === undefined;
    const requested = hints.isModelUnconfirmed && !isClientsWord ? undefined : modelId;
    const { model, provider: host = askedOf, tier = hints.tier, region = hints.region } = served;

    const now = Math.max(at, this.#now);
    this.#now = now;
    if (now >= this.#knownUntil || this.#lookups >= MAX_LOOKUPS || this.#listVersion !== listVersion()) {
      this.#known.clear();
      this.#lookups = 0;
      this.#knownUntil = (Math.floor(now / LOOKUP_LIFE_MS) + 1) * LOOKUP_LIFE_MS;
      this.#listVersion = listVersion();
    }
    const asked = requested && boundedName(requested);
    const answered = model && boundedName(model);
    const provider = host && boundedName(host);
    const alike = this.#known.get(answered ?? asked) ?? [];
    let tariff = alike.find(
      (each) =>
        each.asked === asked &&
        each.answered === answered &&
        each.provider === provider &&
        each.tier === tier &&
        each.region === region,
    )?.tariff;
    if (!tariff) {
      // What is kept is copied, as a name may be a slice of a client's whole body.
      const names = { asked: kept(asked), answered: kept(answered), provider: kept(provider) };
      const service = { tier, region, now };
      tariff = this.#find(nameOf(names.asked), nameOf(names.answered), this.#hostNamed(names.provider), service);
      if (tariff.isTierGuessed) this.#warnOfTier(tier!, tariff);
      alike.push({ ...names, tier, region, tariff });
      this.#known.set(names.answered ?? names.asked, alike);
      this.#lookups++;
    }
    if (isClientsWord && tariff.isFree && tariff !== LOCAL) return this.#fallbackFor(undefined);
    return hints.discount && tariff.source !== 'prices' ? { ...tariff, discount: hints.discount } : tariff;
  }

  /**
   * `requested` is the model in the request, and `answered` the one in the reply. The first of these is the tariff:
   * 1. The user's price for the very spelling that was requested, if the reply names the same model.
   * 2. The user's price for the model that served.
   * 3. The user's price for a requested name that the list lacks. That is a deployment or an alias.
   * 4. The list's price for the model that served.
   * 5. The user's price for the model that was requested.
   * 6. The list's price for a relative of the model that served.
   * 7. The list's price for the model that was requested, then for a relative of that, then the fallback.
   */
  #find(
    requested: string | undefined,
    answered: string | undefined,
    named: string | undefined,
    service: Service,
  ): Tariff {
    // A reply leaves out the host and region that the name in its request had.
    const isSame =
      requested !== undefined && answered !== undefined && canonicalModel(requested) === canonicalModel(answered);
    const served = answered === undefined || (isSame && isBedrockId(requested)) ? requested : answered;
    const host = named ?? (isSame ? hostIn(requested) : undefined);
    const isLocal = host === LOCAL.provider;
    const listed = (model: string | undefined, how = service): Tariff | undefined =>
      model && !isLocal ? findTariff(model, host, how) : undefined;
    const own = (model: string | undefined, listedAs = model): Tariff | undefined => {
      const price = this.#own.find(model, host, service);
      return (
        price &&
        overriding(price, listed(listedAs, { ...service, tier: undefined, region: undefined }), listed(listedAs))
      );
    };

    const aliased = (): Tariff | undefined =>
      served !== requested && !listed(requested) ? own(requested, served) : undefined;
    const exact = isSame && this.#own.has(requested) ? own(requested) : undefined;
    return (
      exact ??
      own(served) ??
      aliased() ??
      listed(served) ??
      own(requested) ??
      (isLocal ? LOCAL : undefined) ??
      this.#similarTo(served, host, service) ??
      listed(requested) ??
      this.#similarTo(requested, host, service) ??
      this.#fallbackFor(served)
    );
  }

  #hostNamed(provider: string | undefined): string | undefined {
    if (provider && OLLAMA.test(provider)) return LOCAL.provider;
    const providerId = provider && providerNamed(provider);
    if (providerId || !provider || provider.includes('://')) return providerId;
    const message = `The price list has no provider ${JSON.stringify(provider)}, so its models are priced as if their host were unknown, which may be wrong. Check its spelling, or add the models to the limiter's prices.`;
    this.#warn('unknown_provider', message, provider);
    return provider.toLowerCase();
  }

  #similarTo(model: string | undefined, host: string | undefined, service: Service): Tariff | undefined {
    const relative = model ? findRelative(model, host, service) : undefined;
    if (!relative) return undefined;
    const message =
      `The model ${JSON.stringify(model)} has no price, so unless its reply states a cost it is charged like ${JSON.stringify(relative.name)}. ` +
      "That may be too little. Update the price list, or add the model to the limiter's prices.";
    this.#warn('unpriced_model', message, canonicalModel(model!));
    return relative.tariff;
  }

  #warnOfTier(tier: string, { provider }: Tariff): void {
    const subject = tier === 'unknown' ? 'A service tier that tokenweir does not know' : `The service tier "${tier}"`;
    const message = `${subject} has no price for a model at ${provider}, so it is charged as the dearest tier of its kind. That may be too much. Update the price list.`;
    this.#warn('unpriced_model', message, `${provider} ${tier}`);
  }

  #fallbackFor(model: string | undefined): Tariff {
    const subject = model === undefined ? 'A call that names no model' : `The model ${JSON.stringify(model)}`;
    const message =
      `${subject} has no price, so unless its reply states a cost it is charged the fallback, which is $${FALLBACK_PRICE.input} and $${FALLBACK_PRICE.output} ` +
      "per million input and output tokens. Name the model, or add it to the limiter's prices.";
    this.#warn('unpriced_model', message, model && canonicalModel(model));
    return FALLBACK;
  }
}

function kept(text: string | undefined): string | undefined {
  return text && copyOf(text);
}

function nameOf(model: string | undefined): string | undefined {
  return model?.trim().toLowerCase();
}
