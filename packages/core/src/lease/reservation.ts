import type { CallSize } from '@tokenweir/llm';
import { isOnBudget } from '../admission/budget-holds.js';
import { reservedOutput } from '../admission/hold-size.js';
import { type CallFacts, sizeOf } from '../call-facts.js';
import { countsUsage } from '../limits/options.js';
import { isSameMeter, type LimitEntry } from '../meters/entry.js';
import { Balance, type ReservationState } from './balance.js';

const entryOf = ({ entry }: Balance): LimitEntry => entry;
const isOnRealBudget = (entry: LimitEntry): boolean => isOnBudget(entry) && !entry.limit.isShadow;
const isReal = ({ entry }: Balance): boolean => !entry.limit.isShadow;

/**
 * The room that was taken for one call.
 *
 * `sentCap` is a total over the call's replies. The other caps are for each reply, as they go into a request.
 */
export class Reservation {
  readonly call: CallFacts;
  readonly balances: readonly Balance[];
  /** The call's size on each of those meters. It is less than was taken, if the call took the room over. */
  readonly entries: readonly LimitEntry[];
  /** The cap that its budgets can pay for, if that is less than the call could use. */
  readonly budgetCap: number | undefined;
  isOpen = true;

  constructor(
    call: CallFacts,
    balances: readonly Balance[],
    budgetCap: number | undefined,
    entries: readonly LimitEntry[] = balances.map(entryOf),
  ) {
    this.call = call;
    this.balances = balances;
    this.entries = entries;
    this.budgetCap = budgetCap;
  }

  /** Stands for a call that took no room itself. On the meters that it shares with `host`, it uses up the room of that. */
  static within(host: Reservation | undefined, call: CallFacts, entries: readonly LimitEntry[]): Reservation {
    const balances = entries.map(
      (entry) => host?.balances.find((balance) => isSameMeter(balance.entry, entry)) ?? new Balance(entry),
    );
    return new Reservation(call, balances, undefined, entries);
  }

  /** The cap to write into the request, if a budget has lowered it and it can be written. */
  get loweredCap(): number | undefined {
    return this.call.hints.canWriteCap ? this.budgetCap : undefined;
  }

  /** The cap that the provider gets, or `Infinity` if it gets none. */
  get sentCap(): number {
    const { loweredCap, call } = this;
    return loweredCap === undefined ? (call.maxOutputTokens ?? Infinity) : loweredCap * call.hints.replies;
  }

  /** The most that each reply should use. It is `undefined` if there is no cap and no budget needs one. */
  get allowedOutput(): number | undefined {
    const { maxOutputTokens, hints } = this.call;
    return this.budgetCap ?? (maxOutputTokens && Math.floor(maxOutputTokens / hints.replies));
  }

  /** The size that its call was given with. */
  get size(): CallSize {
    return sizeOf(this.call);
  }

  /** The output that it has made room for, or 0 if none of its limits counts output. */
  get outputTokens(): number {
    return reservedOutput(this.entries);
  }

  /** Whether it leaves the request and its slot to the lease. */
  get isUnderLease(): boolean {
    return this.entries.every(({ quota }) => countsUsage(quota.unit));
  }

  get isOnBudget(): boolean {
    return this.entries.some(isOnRealBudget);
  }

  get realBalances(): Balance[] {
    return this.balances.filter(isReal);
  }

  /** Whether a call to `model` can be the one that it was made for. */
  isFor(model: string | undefined): boolean {
    const own = this.call.caller.model;
    return own === undefined || model === undefined || own === model;
  }

  /** The same reservation with further balances, for a call of which more may be known by now. */
  joinedBy(call: CallFacts, balances: readonly Balance[], budgetCap: number | undefined): Reservation {
    const cap = Math.min(this.budgetCap ?? Infinity, budgetCap ?? Infinity);
    const joined = new Reservation(call, [...this.balances, ...balances], cap < Infinity ? cap : undefined);
    if (!this.isOpen) {
      // Its call has begun or ended, so nothing is left to use the new room.
      joined.isOpen = false;
      for (const balance of balances) balance.state = 'cancelled';
    }
    return joined;
  }

  /** Whether a call of this size counts on the same meters, and needs no more on any. */
  fits(entries: readonly LimitEntry[]): boolean {
    const balances = this.realBalances;
    return (
      entries.length === balances.length &&
      entries.every((entry, index) => {
        const { entry: own, unused } = balances[index]!;
        // A limit that has been replaced may allow less than the one that gave the room.
        return entry.limit === own.limit && isSameMeter(entry, own) && entry.charge + entry.hold <= unused;
      })
    );
  }

  /** The store hears of its end with the next `takeChanges`. */
  end(state: ReservationState): void {
    this.isOpen = false;
    for (const balance of this.balances) balance.state = state;
  }

  /** Gives its room on real limits to another reservation, and gives back that on shadow limits. */
  handOver(): Balance[] {
    this.isOpen = false;
    for (const balance of this.balances) if (!isReal(balance)) balance.state = 'cancelled';
    return this.realBalances;
  }

  takeChanges(changes: LimitEntry[], now: number): void {
    for (const balance of this.balances) balance.takeChanges(changes, now);
  }
}
