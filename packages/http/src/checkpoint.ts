import { andThen, type MaybePromise, toMilliseconds } from '@tokenweir/common';
import type { LimitOptions, Refusal } from '@tokenweir/core';
import { admitsCalls } from '@tokenweir/core/context';
import {
  type Door,
  type Limit,
  type MeteredLease,
  type MeterStatus,
  type Plan,
  shadowFailure,
  type Ticket,
} from '@tokenweir/core/internal';
import { endpointOf, fields, textOf, warmUp } from '@tokenweir/llm';
import type { Admission } from './admission.js';
import { callFor, readsBody } from './call.js';
import type { Description } from './caller.js';
import type { Inspection } from './inspection.js';
import { kindOf } from './keys.js';
import type { RequestOptions } from './options.js';
import { refusalOfBody } from './refusal.js';

/** The tokenizer is loaded this long after start-up, so that neither that nor the first request waits for it. */
const WARM_UP_DELAY_MS = 100;

type Options = Pick<
  RequestOptions<never, never>,
  'key' | 'fallback' | 'estimate' | 'watch' | 'countTokens' | 'maxWait' | 'headers' | 'usdHeaders'
>;

/** A refusal, with the meters that it was given on. */
export interface Refused {
  readonly refusal: Refusal;
  readonly meters: readonly MeterStatus[];
}

/** Puts requests to a limiter's door, under the limits of one gate. It knows nothing of frameworks. */
export class Checkpoint {
  readonly door: Door;
  readonly #routeLimits: readonly Limit[];
  readonly #options: Options;
  readonly #maxWaitMs: number | undefined;
  #plan: Plan;

  constructor(door: Door, routeLimits: readonly Limit[], options: Options) {
    const { key, fallback, estimate, countTokens, maxWait } = options;
    this.door = door;
    this.#routeLimits = routeLimits;
    this.#options = options;
    this.#maxWaitMs = maxWait === undefined ? undefined : toMilliseconds('maxWait', maxWait);
    this.#plan = door.planFor(routeLimits);
    const kind = kindOf(key);
    if (kind === 'secret') door.hashAllKeys();
    if (kind === 'hashed') door.credentials.areKeys = true;
    if (kind !== 'hashed' || fallback) door.credentials.hasOtherKeys = true;
    const isSizeGiven = estimate === false || (typeof estimate === 'object' && estimate?.inputTokens !== undefined);
    if (this.#plan.countsUsage && !countTokens && !isSizeGiven) setTimeout(warmUp, WARM_UP_DELAY_MS).unref?.();
  }

  get plan(): Plan {
    this.#plan = this.#plan.current();
    return this.#plan;
  }

  /** One with further limits, and other options. */
  with(limits: readonly LimitOptions[], options: Options): Checkpoint {
    return new Checkpoint(this.door, [...this.#routeLimits, ...this.door.defineLimits(limits)], options);
  }

  /** Whether it has anything to add to what earlier gates have done for the request. */
  concerns(admission: Admission): boolean {
    const earlier = admission.leaseOf(this.door);
    return !earlier || this.#needsRoom(earlier) || this.plan.beyond(earlier.plan).shadows !== undefined;
  }

  /** Whether it is set to watch the calls of this request's handler, should it admit the request. */
  mayWatchCalls(admission: Admission): boolean {
    return this.#watchesCalls(admission, this.plan, this.#options);
  }

  /** Gives back what earlier gates have taken for the request on this limiter. */
  exempt(admission: Admission): undefined {
    const earlier = admission.leaseOf(this.door);
    if (earlier) admission.withdraw(earlier, this.#options);
  }

  /** Has the request hold a lease, or says why it cannot. */
  decide(admission: Admission, description: Description): MaybePromise<Refused | undefined> {
    if (!readsBody(this.plan, description)) return this.#reserve(admission, description, undefined);
    const refuse = (error: unknown): Refused => ({
      refusal: this.door.refuseOutright({ key: description.key, labels: description.labels }, refusalOfBody(error)),
      meters: [],
    });
    try {
      const key = String(description.key);
      const refused = admission.inspect(key, (inspection) => this.#reserve(admission, description, inspection));
      return refused instanceof Promise ? refused.catch(refuse) : refused;
    } catch (error) {
      return refuse(error);
    }
  }

  #needsRoom(earlier: MeteredLease): boolean {
    return (
      this.plan.beyond(earlier.plan).limits.length > 0 ||
      this.#options.estimate !== undefined ||
      this.#options.watch !== undefined
    );
  }

  #reserve(
    admission: Admission,
    description: Description,
    inspection: Inspection | undefined,
  ): MaybePromise<Refused | undefined> {
    if (admission.exchange.isOver) return undefined;
    const { door, plan } = this;
    const earlier = admission.leaseOf(door);
    const call = callFor(door, plan, description, inspection, earlier);
    if (!earlier) {
      // Events name the model where a parser has left it in plain sight. No limit here depends on it.
      if (!inspection) call.model ??= parsedModelOf(admission);
      const ticket = door.admit(plan, call, this.#maxWaitMs ?? door.maxWaitOf(call), admission);
      return andThen(ticket, (decided) => this.#hold(admission, description, inspection, decided, undefined, plan));
    }
    const added = plan.beyond(earlier.plan);
    const ticket = door.widen(earlier, added, { ...call, maxWait: this.#maxWaitMs }, admission);
    return andThen(ticket, (decided) =>
      this.#hold(admission, description, inspection, decided, earlier, decided?.plan ?? added),
    );
  }

  /** With no ticket, the request keeps its `earlier` lease. `added` has the limits that the lease has just come under. */
  #hold(
    admission: Admission,
    description: Description,
    inspection: Inspection | undefined,
    ticket: Ticket | undefined,
    earlier: MeteredLease | undefined,
    added: Plan,
  ): Refused | undefined {
    const { door } = this;
    if (ticket?.refusal) return { refusal: door.refuse(ticket), meters: ticket.meters };
    const lease = ticket ? door.open(ticket) : earlier!;
    const { plan } = lease;
    door.checkCoverage(lease);
    const isHeard = door.events.wantsUsage;
    admission.hold(lease, earlier, this.#options);
    // A call that is admitted after the response is one more request, so its lease has to know when that was.
    if (plan.countsUsage || plan.countsSlots || plan.shadows || isHeard || admitsCalls()) admission.awaitEnd();
    const wantsUsage = plan.countsUsage || plan.shadows?.countsUsage || isHeard;
    if (wantsUsage && description.estimate !== false) admission.readResponse();
    if (this.#watchesCalls(admission, plan, description, inspection)) admission.watchCalls();
    else if (this.#options.watch === false) admission.isWatching = false;
    if (added.shadows || isHeard) this.#observe(admission, description, lease, added.shadows, isHeard);
    return undefined;
  }

  /** On a provider's own path, a request that names a model is the call, and its response has the bill. */
  #watchesCalls(
    { visit }: Admission,
    plan: Plan,
    { estimate }: { estimate?: unknown },
    inspection?: Inspection,
  ): boolean {
    if (!(plan.countsUsage || plan.shadows?.countsUsage) || estimate === false || this.#options.watch === false)
      return false;
    if (inspection && inspection.model === undefined && !inspection.isUnreadCall) return true;
    return !endpointOf(visit.gate.adapter.view(visit.request).originalUrl).isProviders;
  }

  /** Serves shadow limits and listeners. The request has been admitted, and neither waits nor fails on their account. */
  #observe(
    admission: Admission,
    description: Description,
    lease: MeteredLease,
    shadows: Plan | undefined,
    isHeard: boolean,
  ): void {
    const { door } = this;
    const tell = (inspection: Inspection | undefined): void => {
      if (!shadows && lease.first.call.caller.model !== undefined) return;
      try {
        door.observe(lease, shadows, callFor(door, shadows, description, inspection, lease));
      } catch (cause) {
        door.events.warn(shadowFailure(cause));
      }
    };
    const wantsBody = (shadows && readsBody(shadows, description)) || (isHeard && description.estimate !== false);
    if (admission.inspection || !wantsBody) {
      tell(admission.inspection);
      return;
    }
    // They do without a body that is past a limit.
    const inspect = async (): Promise<void> => admission.inspect(String(description.key), tell);
    inspect().catch(() => tell(undefined));
  }
}

function parsedModelOf({ visit }: Admission): string | undefined {
  return textOf(fields(visit.gate.adapter.body(visit.request)).model);
}
