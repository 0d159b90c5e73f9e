import { checkFields, checkType, invalid } from '@tokenweir/common';
import type { Caller } from '../call.js';
import type { Secrets } from '../secrets.js';
import { compileBy, fieldNamed, type Reach } from './by.js';
import {
  type AmountOption,
  countsUsage,
  inMeterUnits,
  LIMIT_FIELDS,
  type LimitOptions,
  UNITS,
  type Unit,
} from './options.js';
import { isBudgetPeriod, type Period, periodOf } from './period.js';
import { compileWhen } from './when.js';

/** One amount of a limit, as it stands for one caller. */
export interface Quota {
  readonly unit: Unit;
  /** The unit's place in its limit's `units`. */
  readonly index: number;
  /** What is allowed per period. */
  readonly amount: number;
  /** The most that can be in use at once: the burst, or else the amount. */
  readonly size: number;
  /** The amount per millisecond. */
  readonly rate: number;
}

/** Limits, and the caller that they apply to. A route's limits may know the caller by another key than the app's do. */
export interface LimitSet {
  readonly caller: Caller;
  readonly limits: readonly Limit[];
}

/** A checked limit, ready to apply to calls. */
export class Limit {
  readonly name: string;
  /** A small number that goes with its name, for the queue to index by. */
  readonly id: number;
  readonly options: LimitOptions;
  readonly units: readonly Unit[];
  readonly period: Period;
  /** The alert thresholds in ascending order. Only a calendar limit has any. */
  readonly alertAt: readonly number[];
  readonly by: readonly string[];
  readonly reach: Reach;
  readonly chargeCap: boolean;
  readonly countCached: boolean;
  readonly isShadow: boolean;
  /** Whether it limits money over more than an hour. */
  readonly isBudget: boolean;
  /** The labels that it is shared `by` or chosen `when`. */
  readonly labels: readonly string[];
  /** Whether a call's model can matter to it. */
  readonly readsModel: boolean;
  /** Whether a call's model or tokens can matter to it. */
  readonly readsSize: boolean;
  readonly scopeOf: (caller: Caller) => string;
  /** Whether it applies to a caller. It is `undefined` if the limit applies to every call. */
  readonly covers: ((caller: Caller) => boolean) | undefined;
  /** Its amounts, or `undefined` if they depend on the caller. */
  readonly fixedQuotas: readonly Quota[] | undefined;
  readonly #secrets: Secrets;

  /** `path` locates the limit in error messages. */
  constructor(
    options: LimitOptions,
    path: string,
    defaultName: string,
    idOf: (name: string) => number,
    secrets: Secrets,
  ) {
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
    this.id = idOf(name);
    this.options = { ...options };
    this.units = UNITS.filter((unit) => options[unit] !== undefined);
    if (this.units.length === 0) throw invalid(path, `a limit with at least one of ${UNITS.join(', ')}`, options);
    this.period = periodOf(options, path);
    this.isBudget = this.units.includes('usd') && isBudgetPeriod(this.period.ms);
    this.alertAt = this.period.kind === 'calendar' ? thresholdsOf(options, path) : [];
    ({ by: this.by, reach: this.reach, scopeOf: this.scopeOf } = compileBy(`${path}.by`, by, secrets));
    this.covers = when === undefined ? undefined : compileWhen(`${path}.when`, when);
    this.chargeCap = chargeCap;
    this.countCached = countCached;
    checkType(`${path}.shadow`, options.shadow, 'boolean');
    this.isShadow = options.shadow ?? false;

    const isFixed = checkAmounts(options, this.units, this.period, path).every((amount) => typeof amount === 'number');
    this.fixedQuotas = isFixed ? this.#quotasOf({ key: '', model: undefined, labels: {} }) : undefined;
    const fields = [...this.by, ...Object.keys(when ?? {}).map(fieldNamed)];
    this.labels = fields.filter((field) => field !== 'key' && field !== 'model');
    this.readsModel = !isFixed || fields.includes('model');
    this.readsSize = this.readsModel || this.units.some(countsUsage);
  }

  /** Whether it hashes every key, and not only those that look like secrets. */
  get hashesAllKeys(): boolean {
    return this.#secrets.coversAllKeys && this.by.includes('key');
  }

  /** The scope that a stored one has now. It differs if that is a secret which was stored before it was hashed. */
  currentScope(stored: string): string {
    return this.#secrets.scopeOf(stored, this.by);
  }

  /** Its amounts for `caller`, leaving out the unlimited ones. */
  quotasFor(caller: Caller): readonly Quota[] {
    return this.fixedQuotas ?? this.#quotasOf(caller);
  }

  /** Like `quotasFor`, but gives none if an amount function throws. */
  quotasIfAny(caller: Caller): readonly Quota[] {
    try {
      return this.quotasFor(caller);
    } catch {
      return [];
    }
  }

  #quotasOf(caller: Caller): Quota[] {
    const quotas: Quota[] = [];
    for (const [index, unit] of this.units.entries()) {
      const amount = this.#evaluate(unit, this.options[unit]!, caller);
      if (amount === Infinity) continue;
      const burst = unit === 'concurrency' || amount === 0 ? undefined : this.options.burst?.[unit];
      const size = burst === undefined ? amount : this.#evaluate(unit, burst, caller);
      quotas.push({ unit, index, amount, size, rate: amount / this.period.ms });
    }
    return quotas;
  }

  #evaluate(unit: Unit, amount: AmountOption, caller: Caller): number {
    const value = typeof amount === 'function' ? amount(caller) : amount;
    if (typeof value === 'number' && value >= 0) return inMeterUnits(unit, value);
    throw invalid(`the result of the ${unit} function of limit "${this.name}"`, 'a number of at least 0', value);
  }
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
    if (typeof amount === 'function' || (typeof amount === 'number' && (isMoney ? amount > 0 : amount >= 1)))
      return [amount];
    throw invalid(
      `${path}.${field}`,
      `a number ${isMoney ? 'above 0' : 'of at least 1'}, or a function of the call`,
      amount,
    );
  });
}
