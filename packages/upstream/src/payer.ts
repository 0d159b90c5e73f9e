import { invalid } from '@tokenweir/common';
import {
  type Call,
  Claim,
  Draw,
  type Lease,
  LimitError,
  modelOf,
  NO_USAGE,
  Reservation,
  type Size,
  type Source,
  Ticket,
} from '@tokenweir/core/internal';
import { Admission, type Context } from '@tokenweir/http';
import type { Usage } from '@tokenweir/llm';

export interface Charge {
  readonly usage: Usage;
  readonly source: Source;
}

/** Room on the caller's limits for one call. It ends once, with the call's charge or with none. */
export type Bill = (charge: Charge | undefined) => void;

export function settleWith(lease: Reservation, { usage, source }: Charge): void {
  if (source === 'reported') lease.settle(usage);
  else lease.settleProvisionally(usage);
}

export function reservationsOf(lease: Lease | undefined): readonly Reservation[] {
  if (lease === undefined) return [];
  if (lease instanceof Admission) return lease.leases;
  if (lease instanceof Reservation) return [lease];
  throw invalid('the lease', "a request's lease, or one from acquire()", typeof lease);
}

async function extend(lease: Reservation, call: Size & Call, isTrial: boolean): Promise<Bill> {
  const earmark = await lease.followUps.earmark(call, isTrial ? 'trial' : 'call');
  return (charge) => (charge ? lease.addFor(earmark, charge.usage, charge.source) : lease.followUps.drop(earmark));
}

/** For a call that is made after its request has ended. */
async function admitAnew(ended: Reservation, call: Size & Call, isTrial: boolean): Promise<Bill> {
  const { engine } = ended;
  const now = engine.clock.now();
  const ticket = new Ticket(call, ended.coversFor(call.model), now, now + engine.patienceOf(call), engine);
  const lease = await engine.queue.enter(ticket, now, call, (_ticket, verdict, at) =>
    verdict && isTrial ? verdict : engine.conclude(ticket, verdict, at),
  );
  if (!(lease instanceof Reservation)) throw new LimitError(lease);
  return (charge) => {
    if (!charge) return lease.cancel();
    // The handler may go on to report it too.
    ended.followUps.echoes.isEcho(
      { ...charge.usage, model: modelOf(charge.usage.model) },
      'upstream',
      ticket.caller.model,
    );
    settleWith(lease, charge);
    // What the request was charged for want of a report stood for this work.
    if (!ended.hasReports) ended.settle(NO_USAGE);
  };
}

/** Whoever a provider call is made for: the leases of a request, or nobody. */
export class Payer {
  /** Its identity and rank in the providers' queues. */
  readonly call: Call;
  readonly patienceMs: number;
  readonly #leases: readonly Reservation[];

  constructor(context: Context | undefined, defaultPatienceMs: number, signal: AbortSignal | undefined) {
    this.#leases = reservationsOf(context?.lease);
    const lease = this.#leases.at(-1);
    const { key, labels } = lease?.covers.at(-1)?.caller ?? {};
    this.call = {
      key,
      labels,
      priority: context?.priority ?? lease?.ticket.priority,
      weight: lease?.ticket.weight,
      signal,
    };
    // What the request had left of its wait. The time that its handler takes is not waiting.
    this.patienceMs =
      context?.maxWaitMs ?? (lease ? Math.max(lease.ticket.deadline - lease.admittedAt, 0) : defaultPatienceMs);
  }

  /** Rejects with a `LimitError` if the caller's limits have no room. For a trial, that is not counted as a refusal. */
  async open(size: Size, maxWait: number, isTrial: boolean): Promise<Bill> {
    const bills: Bill[] = [];
    const settle: Bill = (charge) => {
      for (const bill of bills.splice(0)) bill(charge);
    };
    try {
      const call = { ...this.call, ...size, maxWait };
      for (const lease of this.#leases) bills.push(await (lease.isOpen ? extend : admitAnew)(lease, call, isTrial));
    } catch (error) {
      settle(undefined);
      throw error;
    }
    return settle;
  }

  /** Whether settled spend has reached that share of any of its budgets. */
  async hasSpent(share: number): Promise<boolean> {
    for (const { claims, engine } of this.#leases) {
      // Such a budget has no room for a little over the rest of it, even if every hold came back.
      const probes = claims.flatMap(({ limit, caller, scope, draws }) =>
        draws
          .filter(({ quota }) => quota.unit === 'usd')
          .map(
            ({ quota }) =>
              new Claim(limit, caller, [new Draw(quota, 0, quota.size - Math.round(quota.size * share) + 1, 0)], scope),
          ),
      );
      await engine.store.inspect(probes, engine.clock.now());
      if (probes.some(({ draws }) => draws[0]!.leastWaitMs > 0)) return true;
    }
    return false;
  }
}
