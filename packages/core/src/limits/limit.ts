import { checkFields, checkType, invalid, shorten } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import type { Caller } from '../call.js';
import type { Clock } from '../clock.js';
import type { Secrets } from '../secrets.js';
import { compileBy, fieldNamed, type Reach } from './by.js';
import type { CalendarPeriod } from './calendar.js';
import { anchored } from './calendar.js';
import { compileModels, type ModelPattern } from './models.js';
import {
  type AmountOption,
  countsUsage,
  inMeterUnits,
  LIMIT_FIELDS,
  type LimitOptions,
  UNITS,
  type Unit,
} from './options.js';
import { isBudgetPeriod, isLifetime, type Period, periodOf } from './period.js';
import { type Quota, quotaOf, type Terms, withTerms } from './quota.js';
import { compileWhen } from './when.js';

/** A limit remembers this many callers' anchors, and as many scopes' terms. */
const MAX_REMEMBERED = 100_000;

/** These say how an amount is counted, so a limit that has one of them and no amount has lost that. */
const METER_FIELDS = ['per', 'window', 'burst', 'anchor', 'timeZone', 'markup', 'alertAt'] as const;

/** A cache that is bounded by size and not by `max` takes its memory as it fills. */
const newCache = <Key extends {}, Value extends {}>(): LRUCache<Key, Value> =>
  new LRUCache({ maxSize: MAX_REMEMBERED, sizeCalculation: () => 1 });

interface KnownTerms {
  readonly terms: Terms;
  /** The limit's quotas under them, once those are known to be the same for every call. */
  quotas: readonly Quota[] | undefined;
}

/** What a limit needs of its limiter. */
export interface LimitHost {
  readonly clock: Clock;
  readonly secrets: Secrets;
  idOf(name: string): number;
}

/** A checked limit, ready to apply to calls. */
export class Limit {
  readonly name: string;
  /** A small number that goes with its name, for the queue to index by. */
  readonly id: number;
  readonly options: LimitOptions;
  /** There are none if it only lists models. It then has no meters, and no store hears of it. */
  readonly units: readonly Unit[];
  /** If its anchor is a function, each quota has a period of its own. */
  readonly period: Period;
  readonly markup: number;
  /** The alert thresholds in ascending order. Only a calendar limit has any. */
  readonly alertAt: readonly number[];
  readonly by: readonly string[];
  readonly reach: Reach;
  readonly chargeCap: boolean;
  readonly countCached: boolean;
  readonly isShadow: boolean;
  /** Whether it never gets anything back. */
  readonly isLifetime: boolean;
  /** Whether it limits money over more than an hour. */
  readonly isBudget: boolean;
  /** Whether it is a budget or a lifetime balance. Their debt cannot be waited out, so they hold a call's worst case. */
  readonly isHardStop: boolean;
  /** The labels that it is shared `by` or chosen `when`. */
  readonly labels: readonly string[];
  /** Whether a call's model can matter to it. */
  readonly readsModel: boolean;
  /** Whether a call's model or tokens can matter to it. */
  readonly readsSize: boolean;
  readonly scopeOf: (caller: Caller) => string;
  /** Whether it applies to a caller. It is `undefined` if the limit applies to every call. */
  readonly covers: ((caller: Caller) => boolean) | undefined;
  /** The models that it allows a caller. It is `undefined` if the limit has no list. */
  readonly modelsFor: ((caller: Caller) => readonly ModelPattern[]) | undefined;
  /** Its amounts without any terms, or `undefined` if its options make them depend on the caller. */
  readonly fixedQuotas: readonly Quota[] | undefined;
  readonly #secrets: Secrets;
  readonly #clock: Clock;
  /** The terms that the store last showed, by scope. The store refuses an entry that was sized by any others. */
  #knownTerms: LRUCache<string, KnownTerms> | undefined;
  /** The periods of callers, by the value that the anchor function gave. */
  #periods: LRUCache<string | number, CalendarPeriod> | undefined;

  /** `path` locates the limit in error messages. */
  constructor(options: LimitOptions, path: string, defaultName: string, { clock, secrets, idOf }: LimitHost) {
    checkFields(path, options, LIMIT_FIELDS);
    const { name = defaultName, by = 'key', when, chargeCap = false, countCached = true } = options;
    if (typeof name !== 'string' || name.trim() === '') throw invalid(`${path}.name`, 'a non-empty string', name);
    checkType(`${path}.chargeCap`, chargeCap, 'boolean');
    checkType(`${path}.countCached`, countCached, 'boolean');

    // An amount that is missing from a config would silently limit nothing.
    const unset = UNITS.find((unit) => unit in options && options[unit] === undefined);
    if (unset) throw invalid(`${path}.${unset}`, 'a number, Infinity for no limit, or left out', undefined);

    this.name = name;
    this.#secrets = secrets;
    this.#clock = clock;
    this.id = idOf(name);
    this.options = { ...options };
    this.units = UNITS.filter((unit) => options[unit] !== undefined);
    this.modelsFor = 'models' in options ? compileModels(path, name, options.models) : undefined;
    const needsAmount = !this.modelsFor || METER_FIELDS.some((field) => options[field] !== undefined);
    if (needsAmount && this.units.length === 0)
      throw invalid(path, `a limit with at least one of ${UNITS.join(', ')}, or with models and no period`, options);
    this.period = periodOf(options, path);
    this.isLifetime = isLifetime(this.period);
    this.markup = markupOf(options, path);
    this.isBudget = this.units.includes('usd') && isBudgetPeriod(this.period.ms);
    this.isHardStop = this.isBudget || isLifetime(this.period);
    this.alertAt = this.period.kind === 'calendar' ? thresholdsOf(options, path) : [];
    ({ by: this.by, reach: this.reach, scopeOf: this.scopeOf } = compileBy(`${path}.by`, by, secrets));
    this.covers = when === undefined ? undefined : compileWhen(`${path}.when`, when);
    this.chargeCap = chargeCap;
    this.countCached = countCached;
    checkType(`${path}.shadow`, options.shadow, 'boolean');
    this.isShadow = options.shadow ?? false;

    const amounts = checkAmounts(options, this.units, this.period, path);
    const isFixed = ![...amounts, options.anchor].some((value) => typeof value === 'function');
    this.fixedQuotas = isFixed ? this.#quotasOf({ key: '', model: undefined, labels: {} }) : undefined;
    const fields = [...this.by, ...Object.keys(when ?? {}).map(fieldNamed)];
    this.labels = fields.filter((field) => field !== 'key' && field !== 'model');
    this.readsModel = !isFixed || fields.includes('model') || this.modelsFor !== undefined;
    this.readsSize = this.readsModel || this.units.some(countsUsage);
  }

  /** Whether it hashes every key, and not only those that look like secrets. */
  get hashesAllKeys(): boolean {
    return this.#secrets.coversAllKeys && this.by.includes('key');
  }

  get hasAnchorFunction(): boolean {
    return typeof this.options.anchor === 'function';
  }

  /** Whether its quotas are the same for every caller, as far as is known. */
  get isUniform(): boolean {
    return this.fixedQuotas !== undefined && this.#knownTerms === undefined;
  }

  /** The scope that a stored one has now. It differs if that is a secret which was stored before it was hashed. */
  currentScope(stored: string): string {
    return this.#secrets.scopeOf(stored, this.by);
  }

  /** Its amounts for `caller`, leaving out the unlimited ones. */
  quotasFor(caller: Caller): readonly Quota[] {
    const quotas = this.fixedQuotas ?? this.#quotasOf(caller);
    const known = this.#knownTerms?.peek(this.scopeOf(caller));
    if (!known) return quotas;
    if (known.quotas) return known.quotas;
    const result = allWithTerms(quotas, known.terms, this.#clock.now());
    if (this.fixedQuotas && known.terms.override?.until === undefined) known.quotas = result;
    return result;
  }

  /** Like `quotasFor`, but gives none if a function in its options throws. */
  quotasIfAny(caller: Caller): readonly Quota[] {
    try {
      return this.quotasFor(caller);
    } catch {
      return [];
    }
  }

  /** Whether it is known to leave `unit` unlimited for `caller`. */
  isUnlimited(unit: Unit, caller: Caller): boolean {
    try {
      return this.#evaluate(unit, this.options[unit]!, caller) === Infinity;
    } catch {
      return false;
    }
  }

  /** Its period with the anchor of `caller`. An anchor is required, because another period could forget the spend. */
  periodFor(caller: Caller): Period {
    const { anchor } = this.options;
    return typeof anchor === 'function' ? this.periodAnchoredAt(anchor(caller)) : this.period;
  }

  periodAnchoredAt(date: unknown): Period {
    const id = (date instanceof Date ? date.getTime() : date) as string | number;
    this.#periods ??= newCache();
    let period = this.#periods.get(id);
    if (!period) {
      period = anchored(
        this.period as CalendarPeriod,
        `the result of the anchor function of limit "${this.name}"`,
        date,
      );
      this.#periods.set(id, period);
    }
    return period;
  }

  /** What a cost comes to on its meter. Both are in picodollars. */
  priceOf(cost: number): number {
    return Math.round(cost * this.markup);
  }

  /** Remembers the terms that the store has for a scope. */
  learnTerms(scope: string, terms: Terms | undefined): void {
    this.#knownTerms ??= newCache();
    this.#knownTerms.set(shorten(scope), terms && { terms, quotas: undefined });
  }

  /** One of its quotas, under the terms that are now known for `scope`. */
  quotaIn(scope: string, quota: Quota): Quota {
    return withTerms(quota, this.#knownTerms?.peek(scope)?.terms, this.#clock.now());
  }

  #quotasOf(caller: Caller): Quota[] {
    const quotas: Quota[] = [];
    for (const [index, unit] of this.units.entries()) {
      const amount = this.#evaluate(unit, this.options[unit]!, caller);
      if (amount === Infinity) continue;
      const burst = unit === 'concurrency' || amount === 0 ? undefined : this.options.burst?.[unit];
      const size = burst === undefined ? amount : this.#evaluate(unit, burst, caller);
      quotas.push(quotaOf(unit, index, amount, size, quotas[0]?.period ?? this.periodFor(caller)));
    }
    return quotas;
  }

  #evaluate(unit: Unit, amount: AmountOption, caller: Caller): number {
    const value = typeof amount === 'function' ? amount(caller) : amount;
    if (typeof value === 'number' && value >= 0) return inMeterUnits(unit, value);
    throw invalid(`the result of the ${unit} function of limit "${this.name}"`, 'a number of at least 0', value);
  }
}

function allWithTerms(quotas: readonly Quota[], terms: Terms, now: number): Quota[] {
  return quotas.map((quota) => withTerms(quota, terms, now));
}

function markupOf({ markup, usd }: LimitOptions, path: string): number {
  if (markup === undefined) return 1;
  if (usd === undefined) throw invalid(`${path}.markup`, 'left out unless the limit counts usd', markup);
  if (Number.isFinite(markup) && markup > 0) return markup;
  throw invalid(`${path}.markup`, 'a factor above 0, such as 1.5 to add half', markup);
}

function thresholdsOf({ alertAt = [0.5, 0.8, 0.95, 1] }: LimitOptions, path: string): number[] {
  if (Array.isArray(alertAt) && alertAt.every((share) => typeof share === 'number' && share > 0 && share <= 1)) {
    return [...new Set(alertAt)].sort((a, b) => a - b);
  }
  throw invalid(`${path}.alertAt`, 'a list of shares above 0 and up to 1, such as [0.8, 1]', alertAt);
}

/** Returns every amount and burst size. */
function checkAmounts(options: LimitOptions, units: readonly Unit[], period: Period, path: string): AmountOption[] {
  const { burst = {} } = options;
  if (options.burst !== undefined && period.kind !== 'bucket') {
    throw invalid(`${path}.burst`, "left out unless window is 'bucket'", burst);
  }
  const refilled = units.filter((unit) => unit !== 'concurrency');
  checkFields(`${path}.burst`, burst, refilled);

  const amounts = [
    ...units.map((unit) => [unit, options[unit]] as const),
    ...Object.entries(burst).map(([unit, size]) => [`burst.${unit}`, size] as const),
  ];
  return amounts.flatMap(([field, amount]) => {
    if (amount === undefined) return [];
    const isMoney = field.endsWith('usd');
    // A prepaid balance starts at 0.
    const isEmptyBalance = amount === 0 && isLifetime(period) && field !== 'concurrency';
    const isEnough = typeof amount === 'number' && (isMoney ? amount > 0 : amount >= 1);
    if (typeof amount === 'function' || isEnough || isEmptyBalance) return [amount];
    const least = isMoney ? 'above 0' : 'of at least 1';
    throw invalid(`${path}.${field}`, `a number ${least}, or a function of the call`, amount);
  });
}
