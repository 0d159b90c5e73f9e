import { invalid } from '@tokenweir/common';
import type { Usage } from '@tokenweir/llm';
import type { Caller, Priority } from './call.js';
import type { Clock } from './clock.js';
import type { Unit } from './limits/options.js';
import type { RefusalCode } from './refusal.js';
import { WarningLog } from './warning-log.js';

export interface CallEvent extends Caller {
  readonly priority: Priority;
  /** The estimated input. */
  readonly inputTokens: number;
  /** It includes a remote store's round trip, so `queued` says whether the call had to wait its turn. */
  readonly waitedMs: number;
  readonly queued: boolean;
  /** True if the request was admitted before, and a route has had it queue again. */
  readonly repeat: boolean;
}

export interface RefuseEvent extends CallEvent {
  readonly code: RefusalCode;
  readonly status: number;
  readonly limit: string | undefined;
  readonly retryAfterMs: number | undefined;
  /** True if a shadow limit would have refused it. The call has gone ahead. */
  readonly shadow: boolean;
}

/** Usage, and what it cost. */
export interface Charge {
  readonly model: string | undefined;
  readonly usage: Usage;
  readonly usd: number;
}

export interface CallCharge extends Charge {
  /** Where its price came from: the provider's reply, the `prices` option, the price list, or the fallback. */
  readonly priceSource: 'provider' | 'prices' | 'list' | 'similar' | 'fallback';
  /** The host whose listed prices applied. */
  readonly provider: string | undefined;
  /** It is `'estimated'` if the call had no reported usage. */
  readonly source: 'reported' | 'estimated';
}

export interface SettleEvent extends Caller, Charge {
  /** Each event has its own id, so that a billing system can tell a repeat. */
  readonly id: string;
  readonly at: Date;
  /** The calls that `usage` and `usd` are the sums of. */
  readonly calls: readonly CallCharge[];
  /** It is `'estimated'` if any of the calls had no reported usage. */
  readonly source: 'reported' | 'estimated';
  /** What was reserved. */
  readonly estimate: { readonly inputTokens: number; readonly outputTokens: number };
  /** The earlier event that this one corrects. Bill the difference between the two. */
  readonly replaces: SettleEvent | undefined;
}

/** Dollars by the name of each limit that counts them, with that limit's markup. */
export type LimitCharges = Readonly<Record<string, number>>;

/**
 * One model call, as soon as it has ended. A correction takes an event back with one whose amounts are negative, and gives
 * the right amounts in another. So the sum of these events is always right.
 */
export interface ChargeEvent extends Caller, CallCharge {
  /** The id of the lease's next `settle` event, and this event's number before that. Together they are unique. */
  readonly settleId: string;
  readonly line: number;
  /** When the call was charged. A correction has the time of its call. */
  readonly at: Date;
  /** It is 1, or the number of requests in a provider's batch. It is 0 for a call that failed. */
  readonly calls: number;
  readonly charges: LimitCharges;
  /** The model or route as the caller spelt it, before any failover or downgrade. */
  readonly requestedModel: string | undefined;
  /** The name of the upstream's target that served it. */
  readonly target: string | undefined;
  /** The HTTP status of its reply, if tokenweir saw one. */
  readonly status: number | undefined;
  readonly durationMs: number | undefined;
  /** On a correction, the event that it takes back or replaces, and when that happened. */
  readonly corrects: ChargeEvent | undefined;
  readonly correctedAt: Date | undefined;
}

/** The caller is the one whose call reached the threshold. */
export interface ThresholdEvent extends Caller {
  /** The id is the same for the same meter, threshold and period, in every process. */
  readonly id: string;
  readonly limit: string;
  /** Whose meter it is: the key, model or label that the limit is shared by, or `''` for everyone's. */
  readonly scope: string;
  readonly unit: Unit;
  readonly threshold: number;
  readonly used: number;
  readonly capacity: number;
  /** It is `undefined` for a lifetime limit, as is `runsOutAt`. */
  readonly resetsAt: Date | undefined;
  /** When it runs out at the period's average pace so far. It is `undefined` if it will last until it resets. */
  readonly runsOutAt: Date | undefined;
  /** True for a shadow limit, which refuses nothing. */
  readonly shadow: boolean;
}

/** An operator's change to the meters of a caller. */
export interface ChangeEvent extends Caller {
  /** Each change has its own id, so that a billing system can tell a repeat. */
  readonly id: string;
  readonly at: Date;
  /** The limit that the operator named, if any. */
  readonly limit: string | undefined;
  /** The amounts as they were given. There are none for a reset, or for an override that was removed. */
  readonly amounts: { readonly [Name in Unit]?: number };
  /** Who made the change, if that is known. */
  readonly operator?: string;
}

export interface AdjustEvent extends ChangeEvent {
  /** What its `usd` comes to on each limit that it applies to. */
  readonly charges: LimitCharges;
}

export interface GrantEvent extends ChangeEvent {
  readonly limit: string;
  /** The `id` that `grant` was given. */
  readonly grantId: string;
  /** When it ends. It is `undefined` if it never does. */
  readonly until: Date | undefined;
}

/** Its `amounts` are what was removed. */
export interface RevokeEvent extends ChangeEvent {
  readonly limit: string;
  /** The `id` that `grant` was given. */
  readonly grantId: string;
}

export interface OverrideEvent extends ChangeEvent {
  readonly limit: string;
  readonly until: Date | undefined;
}

/** One try at a provider, on the limiter of an upstream. */
export interface AttemptEvent {
  readonly target: string;
  readonly model: string | undefined;
  /** A retry goes where the last try did, and a failover elsewhere. */
  readonly kind: 'first' | 'retry' | 'failover';
  /** The provider's status, or `undefined` if the connection failed. */
  readonly status: number | undefined;
  /** Whether it failed in a way that a retry or another target might mend. That includes an error inside a 200. */
  readonly failed: boolean;
}

/** A response has ended on a serverless platform, which may now freeze the process. */
export interface FlushEvent {
  /** Keeps the process running until `work` has settled. Call it before the listener returns. */
  waitUntil(work: Promise<unknown>): void;
}

export interface WarningEvent {
  /** The code never changes between releases, so it can be filtered on. */
  readonly code: string;
  readonly message: string;
  readonly cause?: unknown;
}

export interface LimiterEvents {
  admit: CallEvent;
  refuse: RefuseEvent;
  charge: ChargeEvent;
  settle: SettleEvent;
  threshold: ThresholdEvent;
  adjust: AdjustEvent;
  reset: ChangeEvent;
  grant: GrantEvent;
  revoke: RevokeEvent;
  override: OverrideEvent;
  attempt: AttemptEvent;
  flush: FlushEvent;
  warning: WarningEvent;
}

type Listeners = { [Name in keyof LimiterEvents]: readonly ((event: LimiterEvents[Name]) => unknown)[] };

/** Unlike Node's emitter, it keeps a failing listener from the request and from the other listeners. */
export class Events {
  /** Each list is replaced rather than changed, so listeners can come and go during an event. */
  readonly listeners: Listeners = {
    admit: [],
    refuse: [],
    charge: [],
    settle: [],
    threshold: [],
    adjust: [],
    reset: [],
    grant: [],
    revoke: [],
    override: [],
    attempt: [],
    flush: [],
    warning: [],
  };
  readonly #warnings: WarningLog;

  constructor(clock: Clock) {
    this.#warnings = new WarningLog(clock);
  }

  /** Whether anything listens for what calls have used. */
  get wantsUsage(): boolean {
    return this.listeners.settle.length > 0 || this.listeners.charge.length > 0;
  }

  on<Name extends keyof LimiterEvents>(name: Name, listener: (event: LimiterEvents[Name]) => unknown): () => void {
    const listeners: { [Same in Name]: readonly (typeof listener)[] } = this.listeners as never;
    if (!Object.hasOwn(listeners, name)) throw invalid('event', `one of ${Object.keys(listeners).join(', ')}`, name);
    if (typeof listener !== 'function') throw invalid('listener', 'a function', listener);
    listeners[name] = [...listeners[name], listener];
    return () => {
      listeners[name] = listeners[name].filter((other) => other !== listener);
    };
  }

  emit<Name extends keyof LimiterEvents>(name: Name, event: LimiterEvents[Name]): void {
    for (const listener of this.listeners[name]) {
      try {
        const result = listener(event);
        if (result instanceof Promise) result.catch((cause: unknown) => this.#listenerFailed(name, cause));
      } catch (cause) {
        this.#listenerFailed(name, cause);
      }
    }
  }

  /** Warns once per code and `subject`. With no listener, it becomes a process warning. */
  warn(warning: WarningEvent, subject = ''): void {
    if (!this.#warnings.isNews(warning.code, subject)) return;
    if (this.listeners.warning.length > 0) this.emit('warning', warning);
    else process.emitWarning(warning.message, { type: 'TokenweirWarning', code: warning.code });
  }

  #listenerFailed(name: string, cause: unknown): void {
    const detail = cause instanceof Error ? ` ${cause.message}` : '';
    const message = `A listener for "${name}" threw, so it has missed an event. Requests are not affected. Catch its errors.${detail}`;
    this.warn({ code: 'listener_failed', message, cause }, name);
  }
}
