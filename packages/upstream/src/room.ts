import type { MeteredLease, UpstreamCall } from '@tokenweir/core/internal';
import type { CallSize, Outcome } from '@tokenweir/llm';

/** The room for one attempt: a call on each of the caller's leases, and a lease on its target's limits if it has a target. */
export class Room {
  /** The call as the provider gets it, once budgets have lowered its cap. */
  readonly size: CallSize;
  /** The cap to write into the request, if any of the budgets has lowered it. */
  readonly loweredCap: number | undefined;
  readonly calls: readonly UpstreamCall[];
  /** Whether the attempt is over, and gave the caller nothing. */
  isLost = false;
  readonly #quota: MeteredLease | undefined;

  constructor(size: CallSize, calls: readonly UpstreamCall[], quota?: MeteredLease) {
    let least = quota?.first.loweredCap ?? Infinity;
    for (const { reservation } of calls) least = Math.min(least, reservation.loweredCap ?? Infinity);
    this.loweredCap = least === Infinity ? undefined : least;
    this.size = least === Infinity ? size : { ...size, maxOutputTokens: least * size.hints!.replies };
    this.calls = calls;
    this.#quota = quota;
  }

  /** Whether any limit counts what it uses, so that its real usage is worth waiting for. */
  get isCounted(): boolean {
    return this.#quota?.plan.countsUsage || this.calls.some(({ reservation }) => reservation.entries.length > 0);
  }

  end(outcome: Outcome): void {
    this.#quota?.endWithResponse(outcome);
    for (const call of this.calls) call.end(outcome);
  }

  /**
   * Ends an attempt that gave the caller nothing. One at a target may be tried again, so the caller keeps its room and
   * pays nothing. Any other was the app's own, which pays for it.
   */
  lose(outcome: Outcome): void {
    this.isLost = true;
    this.#quota?.endWithResponse(outcome);
    for (const call of this.calls) {
      if (this.#quota) call.countLost(outcome);
      else call.end(outcome);
    }
  }

  /** Says how to find out what is known, should a limiter close while the attempt runs. */
  watch(outcomeSoFar: () => Outcome): void {
    const quota = this.#quota;
    const onClose = (): unknown => quota?.endWithResponse(outcomeSoFar());
    if (quota) quota.onClose = onClose;
    for (const call of this.calls) call.outcomeSoFar = outcomeSoFar;
  }
}
