import type { Caller } from '../call.js';
import type { CallFacts } from '../call-facts.js';
import type { RecentUsage } from '../learning/hold-estimator.js';
import type { Limit } from '../limits/limit.js';
import { countsUsage } from '../limits/options.js';
import type { LimitRegistry } from '../limits/registry.js';
import { checkSpelling } from '../limits/spelling.js';
import { type LimitEntry, onKnownTerms } from '../meters/entry.js';
import type { Refusal } from '../refusal.js';
import { mayMissCallers } from './coverage.js';
import { sizeEntry } from './hold-size.js';
import { ModelRules } from './model-rules.js';

/** The limits that one middleware adds to the limiter's own. A later middleware may know the caller by another key. */
interface Part {
  readonly routeLimits: readonly Limit[];
  /** Who these limits take the caller for, if that is not who the call says. */
  readonly caller: Caller | undefined;
}

const everyLimit = (): boolean => true;

/** A set of limits that a call is put under, and what they need to know of it. */
export class Plan {
  readonly limits: readonly Limit[];
  /** Its shadow limits, which are tried after admission and are not among `limits`. */
  readonly shadows: Plan | undefined;
  /** What its limits say of models. It is `undefined` if none has a list. */
  readonly models: ModelRules | undefined;
  /** Whether its limits are shadows, which refuse nothing. */
  readonly isShadow: boolean;
  /** Whether a caller could be unlimited because no limit has been chosen for it. */
  readonly mayMissCallers: boolean;
  /** Whether any limit counts tokens or dollars, and so needs a body and a response. */
  readonly countsUsage: boolean;
  readonly countsSlots: boolean;
  readonly hasHardStop: boolean;
  /** Whether a call's model or tokens can matter, and whether its model can matter to anything but tokens and dollars. */
  readonly readsSize: boolean;
  readonly readsModel: boolean;
  readonly #registry: LimitRegistry;
  /** The limiter's own limits, as they were when the plan was made. */
  readonly #general: readonly Limit[];
  readonly #parts: readonly Part[];
  /** For each of `limits`: the caller of its part. */
  readonly #callers: (Caller | undefined)[] = [];
  readonly #mostEntries: number;
  #successor: Plan | undefined;
  /** The latest result of `beyond`. */
  #rest: { readonly earlier: Plan; readonly plan: Plan } | undefined;

  /** The limiter's own limits, and those of a route. */
  static of(registry: LimitRegistry, routeLimits: readonly Limit[]): Plan {
    return new Plan(registry, [{ routeLimits, caller: undefined }], everyLimit, false);
  }

  static none(registry: LimitRegistry): Plan {
    return new Plan(registry, [], everyLimit, false);
  }

  private constructor(
    registry: LimitRegistry,
    parts: readonly Part[],
    takes: (limit: Limit) => boolean,
    isShadow: boolean,
  ) {
    this.#registry = registry;
    this.#general = registry.general;
    this.#parts = parts;
    const limits: Limit[] = [];
    let hasOtherKind = false;
    for (const [index, { routeLimits, caller }] of parts.entries()) {
      for (const limit of index === 0 ? [...registry.general, ...routeLimits] : routeLimits) {
        if (!takes(limit) || limits.some(({ id }) => id === limit.id)) continue;
        hasOtherKind ||= limit.isShadow !== isShadow;
        if (limit.isShadow === isShadow) this.#callers[limits.push(limit) - 1] = caller;
      }
    }
    this.limits = limits;
    this.#mostEntries = limits.reduce((sum, { units }) => sum + units.length, 0);
    this.shadows = hasOtherKind && !isShadow ? new Plan(registry, parts, takes, true) : undefined;
    const rules = limits.flatMap((limit, index) => (limit.modelsFor ? { limit, caller: this.#callers[index] } : []));
    this.models = rules.length > 0 ? new ModelRules(rules) : undefined;
    this.isShadow = isShadow;
    this.mayMissCallers = mayMissCallers(limits);
    this.countsUsage = limits.some(({ units }) => units.some(countsUsage));
    this.countsSlots = limits.some(({ units }) => units.includes('concurrency'));
    this.hasHardStop = limits.some(({ isHardStop }) => isHardStop);
    this.readsSize = limits.some(({ readsSize }) => readsSize);
    this.readsModel =
      rules.length > 0 || limits.some(({ readsModel, units }) => readsModel && !units.every(countsUsage));
  }

  /** The same plan, with the limiter's own limits as they are now. */
  current(): Plan {
    const registry = this.#registry;
    if (this.#general === registry.general) return this;
    if (!this.#successor || this.#successor.#general !== registry.general) {
      this.#successor = new Plan(registry, this.#parts, everyLimit, false);
    }
    return this.#successor;
  }

  /** Those of its limits that `earlier` lacks. */
  beyond(earlier: Plan): Plan {
    if (this.#rest?.earlier !== earlier) {
      const known = [...earlier.limits, ...(earlier.shadows?.limits ?? [])];
      const isNew = (limit: Limit): boolean => !known.some(({ id }) => id === limit.id);
      this.#rest = { earlier, plan: new Plan(this.#registry, this.#parts, isNew, false) };
    }
    return this.#rest.plan;
  }

  /** Its limits, which go on taking the caller for `caller`, and then those of `later`. */
  followedBy(later: Plan, caller: Caller): Plan {
    const own = this.#parts.map((part) => ({ routeLimits: part.routeLimits, caller: part.caller ?? caller }));
    return new Plan(this.#registry, [...own, ...later.#parts], everyLimit, false);
  }

  /**
   * What a call needs of each meter that covers it, but for its budgets, which `BudgetHolds` sizes. A call under a lease
   * takes no request or slot. It throws if an amount function does.
   */
  size(call: CallFacts, recent: RecentUsage | undefined, isUnderLease: boolean): LimitEntry[] {
    const entries = new Array<LimitEntry>(this.#mostEntries);
    let count = 0;
    for (let index = 0; index < this.limits.length; index++) {
      const limit = this.limits[index]!;
      const earlier = this.#callers[index];
      const caller = earlier ? { ...earlier, model: call.caller.model } : call.caller;
      if (limit.labels.length > 0) checkSpelling(limit, caller.labels);
      if (limit.covers?.(caller) === false) continue;
      const scope = limit.scopeOf(caller);
      for (const quota of limit.quotasFor(caller)) {
        if (!isUnderLease || countsUsage(quota.unit))
          entries[count++] = sizeEntry(call, recent, limit, caller, scope, quota);
      }
    }
    return count === entries.length ? entries : entries.slice(0, count);
  }

  /** The refusal for a call whose models it does not allow. It throws if a `models` function does. */
  prohibitionOf(call: CallFacts): Refusal | undefined {
    return this.isShadow ? undefined : this.models?.refusalOf(call);
  }

  /** Sizes a waiting call's entries again, by its caller's present amounts. It never throws. */
  resize(entries: readonly LimitEntry[], call: CallFacts, recent: RecentUsage | undefined): readonly LimitEntry[] {
    const registry = this.#registry;
    if (!recent && entries.every(({ limit }) => limit.isUniform && limit === registry.latest(limit))) return entries;
    return entries.flatMap((entry) => {
      const limit = registry.latest(entry.limit);
      const quota = limit.quotasIfAny(entry.caller).find(({ unit }) => unit === entry.quota.unit);
      if (quota) return sizeEntry(call, recent, limit, entry.caller, entry.scope, quota);
      return limit === entry.limit ? onKnownTerms(entry) : [];
    });
  }
}
