import { NO_HINTS } from '@tokenweir/llm';
import { AdmissionRequest, type CallSize, FURTHER_CALL_RANK } from '../admission-request.js';
import type { Call } from '../call.js';
import { countsUsage } from '../limits/options.js';
import type { LimitEntry, MeterStatus, Reading } from '../meters/entry.js';
import type { Balance, ReservationState } from './balance.js';
import { isOnBudget } from './budget-holds.js';
import type { MeteredLease } from './lease.js';

/**
 * A further call under a lease, from when it asks for room until it ends. It first borrows what the lease has reserved
 * and not used. Its `entries` are the top-up, which is the rest of what it needs.
 */
export class FurtherCall extends AdmissionRequest {
  /** The handler's calls come from `extend`, and may never be reported. Upstream's are sure to end. */
  readonly madeBy: 'handler' | 'upstream';
  /** A call that `upstream` makes after its lease has ended is a request of its own. It takes a slot and waits its turn. */
  readonly isOwnRequest: boolean;
  /** Its whole size on each meter that it counts on, those of shadow limits included. */
  wholeEntries: readonly LimitEntry[] = [];
  /** The top-up for the shadow limits. */
  shadowEntries: readonly LimitEntry[] = [];
  /** Its reservations in the store, once it has been admitted. */
  readonly topUps: Balance[] = [];
  state: ReservationState = 'open';
  readonly #lease: MeteredLease;
  #loans: [from: Balance, amount: number][] = [];

  constructor(lease: MeteredLease, call: Call & CallSize, madeBy: FurtherCall['madeBy']) {
    const { engine, request } = lease;
    const isModelUnconfirmed = call.model === undefined && request.hints.isModelUnconfirmed;
    const hints = isModelUnconfirmed ? { ...(call.hints ?? NO_HINTS), isModelUnconfirmed } : call.hints;
    const inherited = {
      ...call,
      model: call.model ?? request.modelId,
      provider: call.provider ?? request.provider,
      hints,
      priority: call.priority ?? request.priority,
      weight: request.weight,
    };
    super(
      engine,
      inherited,
      lease.limitSetsFor(call.model),
      engine.clock.now(),
      engine.maxWaitOf(call),
      request.budgets,
    );
    this.#lease = lease;
    this.madeBy = madeBy;
    this.isOwnRequest = madeBy === 'upstream' && !lease.isOpen;
    this.isUnderLease = !this.isOwnRequest;
    // A lease that reserved nothing has not queued for tokens, so its calls do that at their own priority.
    if (this.isUnderLease && !request.hints.isUnestimated) this.rank = FURTHER_CALL_RANK;
    this.#borrow([...this.entries, ...engine.shadowEntriesOf(this)]);
  }

  /** More of the reservation may have come free while it waited. */
  override resize(): void {
    if (this.state === 'open') this.#borrow(this.resized(this.wholeEntries));
  }

  override fitTo(reading: Reading): boolean {
    // A call that was aborted while a remote store was deciding must borrow nothing more.
    if (this.state !== 'open' || !this.budgets?.learn(reading)) return false;
    this.#borrow(this.budgets.size(this.wholeEntries));
    return true;
  }

  override followLimits(): void {
    super.followLimits();
    this.#borrow([...this.entries, ...this.engine.shadowEntriesOf(this)]);
  }

  override canWaitForHolds(status: MeterStatus): boolean {
    return this.isOwnRequest || this.#lease.furtherCalls.canWait(this, status);
  }

  /** Gives back what it has borrowed. */
  repay(): void {
    for (const [balance, amount] of this.#loans) balance.lent -= amount;
    this.#loans = [];
  }

  /** The hold estimator learns from whole leases, which says nothing of one call among several. */
  protected override lookUpUsage(): undefined {
    return undefined;
  }

  #borrow(entries: readonly LimitEntry[]): void {
    this.repay();
    this.wholeEntries = entries.filter(({ quota }) => this.isOwnRequest || countsUsage(quota.unit));
    const topUps = this.wholeEntries.map((entry, index) => {
      if (!countsUsage(entry.quota.unit)) return entry;
      const balance = this.#lease.balances.on(entry, index);
      const need = Math.max(entry.need, 0);
      // A lease that has ended keeps only what it had already lent.
      const loan = Math.min(need, this.#lease.isOpen ? balance.unused : Math.max(balance.held - balance.lent, 0));
      balance.lent += loan;
      this.#loans.push([balance, loan]);
      return topUpOf(entry, need - loan);
    });
    this.entries = topUps.filter(({ limit }) => !limit.isShadow);
    this.shadowEntries = topUps.filter(({ limit }) => limit.isShadow);
  }
}

/** The entry for the part of a call that its lease cannot lend. All of it is held, as the lease pays when the call ends. */
function topUpOf(whole: LimitEntry, hold: number): LimitEntry {
  if (hold === 0) return { ...whole, charge: 0, hold, margin: 0, need: -Infinity, leastNeed: -Infinity };
  const margin = whole.margin && Math.round((whole.margin * hold) / whole.hold);
  // A loan of money is a hold, so the call would need all of its money if every hold were released.
  return {
    ...whole,
    charge: 0,
    hold,
    margin,
    need: hold,
    leastNeed: whole.quota.unit === 'usd' || isOnBudget(whole) ? whole.leastNeed : hold,
  };
}
