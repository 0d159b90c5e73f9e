import { type MaybePromise, then, toMilliseconds } from '@tokenweir/common';
import {
  type Answer,
  type Claim,
  type Engine,
  engineOf,
  type Limit,
  LimitError,
  type Limiter,
  type Refusal,
  Reservation,
  refusal,
} from '@tokenweir/core/internal';
import { BodyLimitError, loadTokenizer } from '@tokenweir/llm';
import type { Adapter, FrameworkRequest, RawRequest } from './adapter.js';
import { Admission } from './admission.js';
import { bodyOf } from './body.js';
import { describe, valueFor } from './caller.js';
import { runWith } from './context.js';
import { limitHeaders } from './headers.js';
import { Inspection } from './inspection.js';
import { MisuseWatch } from './misuse.js';
import {
  checkRouteOptions,
  limiterFrom,
  type RateLimitOptions,
  type RequestOptions,
  type RouteOptions,
} from './options.js';
import { Plan } from './plan.js';
import { refusalJson, refusalOf, retryHeaders } from './refusal.js';

const DEFAULT_MAX_BODY_BYTES = 32 * 1024 * 1024;

/** `undefined` to go on. */
type Decision = { readonly refusal: Refusal; readonly claims: readonly Claim[] } | undefined;

/** Lets requests through to their handlers, or answers them with a refusal. Every adapter is built on one. */
export class Gate<Request extends FrameworkRequest, Reply> {
  readonly limiter: Limiter;
  readonly adapter: Adapter<Request, Reply>;
  readonly #engine: Engine;
  readonly #options: RequestOptions<Request, Reply>;
  readonly #routeLimits: readonly Limit[];
  readonly #misuse: MisuseWatch;
  #plan: Plan;
  readonly #maxWait: number | undefined;

  static create<Request extends FrameworkRequest, Reply>(
    adapter: Adapter<Request, Reply>,
    options: RateLimitOptions<Request, Reply>,
  ): Gate<Request, Reply> {
    return new Gate(adapter, limiterFrom(options), options, []);
  }

  private constructor(
    adapter: Adapter<Request, Reply>,
    limiter: Limiter,
    options: RequestOptions<Request, Reply>,
    routeLimits: readonly Limit[],
  ) {
    this.adapter = adapter;
    this.limiter = limiter;
    this.#engine = engineOf(limiter);
    this.#options = options;
    this.#routeLimits = routeLimits;
    this.#misuse = new MisuseWatch(this.#engine);
    this.#maxWait = options.maxWait === undefined ? undefined : toMilliseconds('maxWait', options.maxWait);
    this.#plan = this.#makePlan();
  }

  /** A gate on the same limiter, with further limits and other options. */
  route(options: RouteOptions<Request, Reply> = {}): Gate<Request, Reply> {
    checkRouteOptions(options);
    const limits = [...this.#routeLimits, ...this.#engine.defineLimits(options.limits ?? [])];
    const given = Object.entries(options).filter(([, value]) => value !== undefined);
    return new Gate(this.adapter, this.limiter, { ...this.#options, ...Object.fromEntries(given) }, limits);
  }

  /**
   * Whether the handler should run. If not, the request has been refused or its client has left. It is a promise only
   * if something has to be waited for, and it never throws.
   */
  admit(request: Request, reply: Reply): MaybePromise<boolean> {
    const raw = this.adapter.rawRequest(request);
    const admission = Admission.of(raw) ?? this.#begin(request, reply);
    if (admission.passed.includes(this)) return true;
    admission.passed.push(this);
    this.#misuse.checkAge(raw);

    let decision: MaybePromise<Decision>;
    try {
      decision = then(valueFor(request, this.#options.skip), (isSkipped) =>
        isSkipped || isPreflight(raw) || admission.watch.isOver ? undefined : this.#decide(request, admission),
      );
    } catch (error) {
      decision = Promise.reject(error);
    }
    return decision === undefined && !admission.watch.isOver ? true : this.#act(request, reply, admission, decision);
  }

  /** For frameworks whose middleware calls back: calls `next` if the handler should run, or with an error. */
  pass(request: Request, reply: Reply, next: (error?: Error) => void): void {
    const isAdmitted = this.admit(request, reply);
    if (isAdmitted === true) this.proceed(request, next);
    else Promise.resolve(isAdmitted).then((isNow) => isNow && this.proceed(request, next), next);
  }

  /** Runs what comes after the gate, with the request's lease as the current one. */
  proceed<Result>(request: Request, next: () => Result): Result {
    return runWith({ lease: Admission.of(this.adapter.rawRequest(request)) }, next);
  }

  /** Answers the client with the refusal behind `error`. Resolves to false if there is none, or it is too late. */
  async answer(error: unknown, request: Request, reply: Reply): Promise<boolean> {
    const refusal = refusalOf(error);
    if (!refusal || this.adapter.rawResponse(reply).headersSent) return false;
    await this.#refuse(request, reply, { refusal, claims: [] });
    return true;
  }

  /** Frees the slot of a request whose client has left, for frameworks that can tell when a handler has finished. */
  handlerDone(request: Request): void {
    Admission.of(this.adapter.rawRequest(request))?.watch.onHandlerDone();
  }

  #makePlan(): Plan {
    const plan = new Plan(this.#engine.limits, this.#engine.registry.besideGeneral(this.#routeLimits));
    if (plan.countsTokens && !this.#options.countTokens) loadTokenizer();
    return plan;
  }

  #begin(request: Request, reply: Reply): Admission {
    const { adapter } = this;
    const raw = adapter.rawRequest(request);
    const nameRoute = (): string => `${raw.method} ${adapter.route(request) ?? routeLike(request.originalUrl)}`;
    const admission = new Admission(raw, adapter.rawResponse(reply), this.#engine, nameRoute);
    adapter.expose(request, admission);
    return admission;
  }

  async #act(request: Request, reply: Reply, admission: Admission, pending: MaybePromise<Decision>): Promise<boolean> {
    let decision: Decision;
    try {
      decision = await pending;
    } catch (error) {
      // No handler has run, so nothing was used.
      admission.cancel();
      if (error instanceof BodyLimitError) decision = this.#tooLarge(error);
      else if (!admission.watch.isOver) throw error;
    }
    if (!decision && !admission.watch.isOver) return true;

    admission.cancel();
    if (decision && !admission.watch.isOver) await this.#refuse(request, reply, decision);
    else this.adapter.abandon?.(reply);
    admission.watch.onHandlerDone();
    return false;
  }

  #tooLarge({ message }: BodyLimitError): Decision {
    const engine = this.#engine;
    return { refusal: engine.refuse(engine.ticketFor({}, [], 0), refusal('request_too_large', message)), claims: [] };
  }

  #decide(request: Request, admission: Admission): MaybePromise<Decision> {
    const engine = this.#engine;
    const options = this.#options;
    if (this.#plan.general !== engine.limits) this.#plan = this.#makePlan();
    if (options.key === undefined || options.fallback) this.#misuse.checkProxies(this.adapter, request);
    const earlier = admission.leases.find((lease) => lease.engine === engine);
    const limits = earlier ? this.#plan.limits.filter((limit) => !earlier.isUnder(limit)) : this.#plan.limits;
    if (earlier && limits.length === 0 && options.estimate === undefined) return undefined;
    if (this.#plan.readsLabels && options.labels === undefined) this.#misuse.checkLabels(limits);
    const readsUsage = this.#plan.countsTokens || engine.events.listeners.settle.length > 0;

    const hold = ({ ticket, result }: Answer): Decision => {
      if (!(result instanceof Reservation)) return { refusal: result, claims: ticket.claims };
      admission.hold(result, options.headers ?? true);
      if (readsUsage) admission.watch.readBody();
      return undefined;
    };
    return then(describe(request, options), (description) =>
      then(readsUsage || this.#plan.readsModel ? this.#inspect(request, admission) : undefined, () => {
        if (admission.watch.isOver) return undefined;
        const call = this.#plan.callFor(description, admission.inspection, earlier?.ticket, this.#maxWait);
        return then(
          earlier ? engine.widen(earlier, call, limits, admission) : engine.request(call, limits, admission),
          hold,
        );
      }),
    );
  }

  #inspect(request: Request, admission: Admission): MaybePromise<void> {
    if (admission.inspection) return;
    const { maxBodyBytes = DEFAULT_MAX_BODY_BYTES, countTokens } = this.#options;
    return then(bodyOf(this.adapter.rawRequest(request), this.adapter.body(request), maxBodyBytes), (body) => {
      admission.inspection = new Inspection(body, request.originalUrl, countTokens);
    });
  }

  async #refuse(request: Request, reply: Reply, decision: NonNullable<Decision>): Promise<void> {
    const { refusal, claims } = decision;
    const { onRefused, headers = true } = this.#options;
    const hasReadings = refusal.code !== 'request_too_large' && refusal.code !== 'store_unavailable';
    Admission.of(this.adapter.rawRequest(request))?.dropHeaders();
    this.adapter.prepare(reply, refusal.status, {
      ...limitHeaders(hasReadings ? claims : [], headers),
      ...retryHeaders(refusal),
    });
    const hasReplied =
      onRefused && (await this.adapter.repliesIn(reply, () => onRefused(new LimitError(refusal), request, reply)));
    if (!hasReplied && !this.adapter.rawResponse(reply).headersSent) this.adapter.sendJson(reply, refusalJson(refusal));
  }
}

function isPreflight({ method, headers }: RawRequest): boolean {
  if (method !== 'OPTIONS' || headers['access-control-request-method'] === undefined) return false;
  return !Number(headers['content-length']) && headers['transfer-encoding'] === undefined;
}

/** A path with its query and likely ids taken out, for when no router names the route. */
function routeLike(url: string): string {
  return url
    .split(/[?#]/, 1)[0]!
    .slice(0, 200)
    .replace(/\/(?:\d+|[^/]{20,})(?=\/|$)/g, '/:id');
}
