import type { UpstreamCall } from '@tokenweir/core/internal';
import type { CallSize, Outcome } from '@tokenweir/llm';
import type { Permit } from './quota/permit.js';

/** The room for one attempt: on each of the caller's leases, and at the provider if that is a target. */
export class Reservation {
  /** The cap to write into the request, if any of the budgets has lowered it. */
  readonly loweredCap: number | undefined;
  /** The cap over all its replies that the provider gets, or `Infinity` if it gets none. */
  readonly sentCap: number;
  readonly #calls: readonly UpstreamCall[];
  readonly #quota: Permit['lease'] | undefined;
  #hasEnded = false;

  constructor(size: CallSize, calls: readonly UpstreamCall[], permit?: Permit) {
    this.#calls = calls;
    this.#quota = permit?.lease;
    this.loweredCap = leastCapOf(permit ? [...calls, { reservation: permit.lease.first }] : calls);
    this.sentCap = withCap(size, this.loweredCap).maxOutputTokens ?? Infinity;
  }

  end(outcome: Outcome): void {
    if (this.#endQuota(outcome)) for (const call of this.#calls) call.end(outcome);
  }

  /** Ends an attempt that was given up on. It counts only on the limits that everyone shares. */
  abandon(outcome: Outcome): void {
    if (this.#endQuota(outcome)) for (const call of this.#calls) call.abandon(outcome);
  }

  /** Says how to find out what is known, should a limiter close while the attempt runs. */
  watch(outcomeSoFar: () => Outcome): void {
    const quota = this.#quota;
    if (quota) quota.onClose = () => quota.endWithResponse(outcomeSoFar());
    for (const call of this.#calls) call.outcomeSoFar = outcomeSoFar;
  }

  /** Returns whether this is the first ending. */
  #endQuota(outcome: Outcome): boolean {
    if (this.#hasEnded) return false;
    this.#hasEnded = true;
    this.#quota?.endWithResponse(outcome);
    return true;
  }
}

function leastCapOf(calls: readonly Pick<UpstreamCall, 'reservation'>[]): number | undefined {
  const least = Math.min(...calls.map(({ reservation }) => reservation.loweredCap ?? Infinity));
  return least === Infinity ? undefined : least;
}

function withCap(size: CallSize, cap: number | undefined): CallSize {
  return cap === undefined ? size : { ...size, maxOutputTokens: cap * size.hints!.replies };
}

/** The size of a call as the provider will get it, once the caller's budgets have lowered its cap. */
export function sizeAsSent(size: CallSize, calls: readonly UpstreamCall[]): CallSize {
  return withCap(size, leastCapOf(calls));
}
