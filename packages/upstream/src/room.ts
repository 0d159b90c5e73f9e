import type { MeteredLease, Trip, UpstreamCall } from '@tokenweir/core/internal';
import type { CallSize, Outcome } from '@tokenweir/llm';

/** An attempt at one of an upstream's targets. */
interface AtTarget {
  readonly target: string;
  /** Its lease on that target's limits. */
  readonly quota: MeteredLease;
  readonly requestedModel: string | undefined;
}

/** The room for one attempt: a call on each of the caller's leases, and a lease on its target's limits if it has a target. */
export class Room {
  /** The call as the provider gets it, once budgets have lowered its cap. */
  readonly size: CallSize;
  /** The cap to write into the request, if any of the budgets has lowered it. */
  readonly loweredCap: number | undefined;
  readonly calls: readonly UpstreamCall[];
  /** Its relay fills this in. */
  readonly trip: Trip;
  /** Whether the attempt is over, and gave the caller nothing. */
  isLost = false;
  readonly #quota: MeteredLease | undefined;
  /** Whether a paid call was sent, and its caller's leases have yet to hear whether it has failed for good. */
  #isUnannounced = false;

  constructor(size: CallSize, calls: readonly UpstreamCall[], atTarget?: AtTarget) {
    const quota = atTarget?.quota;
    let least = quota?.first.loweredCap ?? Infinity;
    for (const { reservation } of calls) least = Math.min(least, reservation.loweredCap ?? Infinity);
    this.loweredCap = least === Infinity ? undefined : least;
    this.size = least === Infinity ? size : { ...size, maxOutputTokens: least * size.hints!.replies };
    this.calls = calls;
    this.#quota = quota;
    this.trip = {
      target: atTarget?.target,
      requestedModel: atTarget?.requestedModel,
      status: undefined,
      durationMs: undefined,
    };
  }

  /** Whether any limit counts what it uses, so that its real usage is worth waiting for. */
  get isCounted(): boolean {
    return this.#quota?.plan.countsUsage || this.calls.some(({ reservation }) => reservation.entries.length > 0);
  }

  end(outcome: Outcome): void {
    this.#quota?.endWithResponse(outcome, { trip: this.trip });
    for (const call of this.calls) call.end(outcome);
  }

  /**
   * Ends an attempt that gave the caller nothing. One at a target may be tried again, so the caller keeps its room and
   * pays nothing. Any other was the app's own, which pays for it.
   */
  lose(outcome: Outcome): void {
    this.isLost = true;
    this.#quota?.endWithResponse(outcome, { trip: this.trip });
    for (const call of this.calls) {
      if (this.#quota) call.countLost(outcome);
      else call.end(outcome);
    }
  }

  /** Notes that a paid call was sent, and is over. It comes after `end` or `lose`. */
  noteSent(outcome: Outcome): void {
    const quota = this.#quota;
    const isFree = outcome.kind === 'failed';
    if (isFree) quota?.noteFailure(this.trip, quota.first);
    if (quota && this.isLost) this.#isUnannounced = true;
    else if (isFree) this.#announceFailure();
  }

  /** Notes that no other attempt will serve the call of this one, which was lost. */
  noteLast(): void {
    if (this.#isUnannounced) this.#announceFailure();
  }

  /** Says how to find out what is known, should a limiter close while the attempt runs. */
  watch(outcomeSoFar: () => Outcome): void {
    const quota = this.#quota;
    const onClose = (): unknown => quota?.endWithResponse(outcomeSoFar(), { trip: this.trip });
    if (quota) quota.onClose = onClose;
    for (const call of this.calls) {
      call.outcomeSoFar = outcomeSoFar;
      call.trip = this.trip;
    }
  }

  #announceFailure(): void {
    for (const call of this.calls) call.noteFailure(this.trip);
  }
}
