import { Departure, invalid, type Signal } from '@tokenweir/common';
import type { Call, Lease, Priority, Refusal } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { MeteredLease, type UpstreamCall } from '@tokenweir/core/internal';
import { Admission } from '@tokenweir/http';
import { type CallSize, FAILED } from '@tokenweir/llm';
import type { ProviderRequest } from '@tokenweir/wire';
import type { Room } from './room.js';

export function leasesOf(lease: Lease | undefined): readonly MeteredLease[] {
  if (lease === undefined) return [];
  if (lease instanceof Admission) return lease.leases;
  if (lease instanceof MeteredLease) return [lease];
  throw invalid('the lease', "a request's lease, or one from acquire()", typeof lease);
}

/** A batch's signal aborts its calls too. */
function either(own: Signal | undefined, batchs: AbortSignal | undefined): Signal | undefined {
  if (!own || !batchs) return own ?? batchs;
  return AbortSignal.any([own instanceof Departure ? own.abortSignal : (own as AbortSignal), batchs]);
}

/** Whoever a provider call is made for: the leases of a request, or nobody. It keeps their room for that call. */
export class Caller {
  /** Its key in the providers' queues. */
  readonly key: string | undefined;
  readonly signal: Signal | undefined;
  readonly maxWaitMs: number;
  readonly #priority: Priority | undefined;
  readonly #leases: readonly MeteredLease[];
  readonly #admission: Admission | undefined;
  #calls: readonly UpstreamCall[] = [];

  /** It throws if the call has been aborted. */
  constructor(context: Context | undefined, defaultMaxWaitMs: number, ownSignal: Signal | undefined) {
    this.signal = either(ownSignal, context?.batch?.signal);
    if (this.signal?.aborted) throw this.signal.reason;
    this.#leases = leasesOf(context?.lease);
    this.#admission = context?.lease instanceof Admission ? context.lease : undefined;
    this.#admission?.exchange.setCallRefusal(undefined);
    const lease = this.#leases.at(-1);
    this.key = lease?.shownCaller.key;
    this.#priority = context?.batch?.priority ?? lease?.first.call.priority;
    // A call may wait for what the request had left of its wait. The time that its handler takes is not waiting.
    const leftMs = lease && Math.max(lease.maxWaitMs - lease.ticket.waitedMs, 0);
    this.maxWaitMs = context?.batch?.maxWaitMs ?? leftMs ?? defaultMaxWaitMs;
  }

  /** The fields are written out, because in V8 an object that is spread from two others slows all code that reads it. */
  callOf({ model, provider, inputTokens, maxOutputTokens, hints }: CallSize): Call & CallSize {
    const { caller, weight } = this.#leases.at(-1)?.first.call ?? {};
    const { key } = this;
    return {
      key,
      labels: caller?.labels,
      priority: this.#priority,
      weight,
      model,
      provider,
      inputTokens,
      maxOutputTokens,
      hints,
    };
  }

  /** Whether the limits of all its leases allow that model. */
  allows(model: string): boolean {
    return this.#leases.every(
      ({ plan, first: { call } }) => plan.current().models?.allows(call.caller, model, call.pricing) ?? true,
    );
  }

  /** Counts and gives the refusal of a request that asks for a model which is not allowed, whatever would serve it. */
  refuseIfForbidden(request: ProviderRequest): Refusal | undefined {
    for (const lease of this.#leases) {
      const refusal = lease.plan.current().models && lease.refuseIfForbidden(request.uncountedSize);
      if (refusal) return refusal;
    }
    return undefined;
  }

  /** Makes room for an attempt on every lease. It keeps the room of the attempt before, where this one fits that. */
  async reserve(
    size: CallSize,
    maxWaitMs: number,
    hasAlternative: boolean,
  ): Promise<readonly UpstreamCall[] | Refusal> {
    const options = { priority: this.#priority, signal: this.signal, maxWaitMs, hasAlternative };
    const earlier = this.#calls;
    const calls: UpstreamCall[] = [];
    this.#calls = calls;
    try {
      for (const lease of this.#leases) {
        const result = await lease.beginCall(size, options, earlier[calls.length]);
        if ('ok' in result) return result;
        calls.push(result);
      }
      return calls;
    } finally {
      for (const call of earlier) call.end(FAILED);
      if (calls.length < this.#leases.length) this.release();
    }
  }

  /** Gives back the room of a call that has come to nothing. */
  release(): void {
    for (const call of this.#calls) call.end(FAILED);
    this.#calls = [];
  }

  /** Has the request, if there is one, answer with this refusal should its handler fail before another call begins. */
  noteRefusal(refusal: Refusal): Refusal {
    this.#admission?.exchange.setCallRefusal(refusal);
    return refusal;
  }

  /** Tells the client of the request, if there is one, that a budget has lowered the cap of its call. */
  announceCap({ loweredCap }: Room): void {
    if (loweredCap !== undefined) this.#admission?.announceCap(loweredCap);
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
