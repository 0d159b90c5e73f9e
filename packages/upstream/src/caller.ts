import { invalid } from '@tokenweir/common';
import { type Call, type Lease, LimitError } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { MeteredLease, type UpstreamCall } from '@tokenweir/core/internal';
import { Admission } from '@tokenweir/http';
import { type CallSize, FAILED } from '@tokenweir/llm';

export function leasesOf(lease: Lease | undefined): readonly MeteredLease[] {
  if (lease === undefined) return [];
  if (lease instanceof Admission) return lease.leases;
  if (lease instanceof MeteredLease) return [lease];
  throw invalid('the lease', "a request's lease, or one from acquire()", typeof lease);
}

/** Whoever a provider call is made for: the leases of a request, or nobody. */
export class Caller {
  /** Its identity and rank in the providers' queues. */
  readonly call: Call;
  readonly maxWaitMs: number;
  readonly #leases: readonly MeteredLease[];
  readonly #admission: Admission | undefined;

  /** It throws if the call has been aborted. */
  constructor(context: Context | undefined, defaultMaxWaitMs: number, ownSignal: AbortSignal | undefined) {
    const batchSignal = context?.batch?.signal;
    const signal = ownSignal && batchSignal ? AbortSignal.any([ownSignal, batchSignal]) : (ownSignal ?? batchSignal);
    signal?.throwIfAborted();
    this.#leases = leasesOf(context?.lease);
    this.#admission = context?.lease instanceof Admission ? context.lease : undefined;
    const lease = this.#leases.at(-1);
    this.call = {
      key: lease?.shownCaller.key,
      labels: lease?.first.call.caller.labels,
      priority: context?.batch?.priority ?? lease?.first.call.priority,
      weight: lease?.first.call.weight,
      signal,
    };
    // A call may wait for what the request had left of its wait. The time that its handler takes is not waiting.
    const leftMs = lease && Math.max(lease.maxWaitMs - lease.ticket.waitedMs, 0);
    this.maxWaitMs = context?.batch?.maxWaitMs ?? leftMs ?? defaultMaxWaitMs;
  }

  /** The fields are written out, because in V8 an object that is spread from two others slows all code that reads it. */
  callOf({ model, provider, inputTokens, maxOutputTokens, hints }: CallSize, maxWait: number): Call & CallSize {
    const { key, labels, priority, weight, signal } = this.call;
    return { key, labels, priority, weight, signal, model, provider, inputTokens, maxOutputTokens, hints, maxWait };
  }

  /** Makes room for a call on every lease. It rejects with a `LimitError` if the caller's limits have none. */
  async beginCall(size: CallSize, maxWait: number, hasAlternative: boolean): Promise<UpstreamCall[]> {
    const calls: UpstreamCall[] = [];
    try {
      const call = this.callOf(size, maxWait);
      for (const lease of this.#leases) {
        const result = await lease.beginCall(call, maxWait, hasAlternative);
        if ('ok' in result) throw new LimitError(result);
        calls.push(result);
      }
    } catch (error) {
      for (const call of calls) call.end(FAILED);
      throw error;
    }
    return calls;
  }

  /** Tells the client of the request, if there is one, that a budget has lowered the cap of its call. */
  announceCap(tokens: number): void {
    this.#admission?.announceCap(tokens);
  }

  /** Whether settled spend has reached that share of any of its money limits. */
  async hasSpent(share: number): Promise<boolean> {
    for (const lease of this.#leases) {
      const isSpent = (await lease.readMeters()).some(({ entry: { quota }, room, held }) => {
        const size = quota.size - quota.usedBefore;
        return quota.unit === 'usd' && size - room - held >= Math.round(size * share);
      });
      if (isSpent) return true;
    }
    return false;
  }
}
