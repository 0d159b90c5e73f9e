import type { CallSize, Outcome, UpstreamCall } from '@tokenweir/core/internal';
import type { Permit } from './quota.js';

/** The room for one attempt: on each of the caller's leases, and at the provider. */
export class Reservation {
  readonly permit: Permit;
  /** The cap to write into the request, if any of the budgets has lowered it. */
  readonly loweredCap: number | undefined;
  readonly #calls: readonly UpstreamCall[];

  constructor(calls: readonly UpstreamCall[], permit: Permit) {
    this.permit = permit;
    this.#calls = calls;
    this.loweredCap = leastCapOf([...calls, permit.lease.request]);
  }

  end(outcome: Outcome): void {
    this.permit.lease.endWithResponse(outcome);
    for (const call of this.#calls) call.end(outcome);
  }

  /** Says how to find out what is known, should a limiter close while the attempt runs. */
  watch(outcomeSoFar: () => Outcome): void {
    const { lease } = this.permit;
    lease.onClose = () => lease.endWithResponse(outcomeSoFar());
    for (const call of this.#calls) call.onClose = () => call.end(outcomeSoFar());
  }
}

function leastCapOf(calls: readonly { readonly loweredCap: number | undefined }[]): number | undefined {
  const least = Math.min(...calls.map(({ loweredCap = Infinity }) => loweredCap));
  return least === Infinity ? undefined : least;
}

/** The size of a call as the provider will get it, once the caller's budgets have lowered its cap. */
export function sizeAsSent(size: CallSize, calls: readonly UpstreamCall[]): CallSize {
  const cap = leastCapOf(calls);
  return cap === undefined ? size : { ...size, maxOutputTokens: cap * size.hints!.replies };
}
