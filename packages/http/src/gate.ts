import { andThen, type MaybePromise, toMilliseconds } from '@tokenweir/common';
import { LimitError, type Limiter, type Refusal } from '@tokenweir/core';
import {
  type Decision,
  type Engine,
  engineOf,
  type Limit,
  MeteredLease,
  refusal,
  runWith,
} from '@tokenweir/core/internal';
import { BodyLimitError, fields, textOf } from '@tokenweir/llm';
import type { Adapter, FrameworkRequest } from './adapter.js';
import { Admission } from './admission.js';
import type { BodyReading } from './body/reading.js';
import { type Description, describe, valueFor } from './caller.js';
import { ClientError } from './client-error.js';
import { limitHeaders } from './headers.js';
import { Inspection } from './inspection.js';
import { kindOf } from './keys.js';
import { MisuseWatch } from './misuse.js';
import {
  checkRouteOptions,
  limiterFrom,
  type RateLimitOptions,
  type RequestOptions,
  type RouteOptions,
} from './options.js';
import { PassiveBody } from './passive-body.js';
import { BodyRefusedError, PendingBody } from './pending-body.js';
import { Plan } from './plan.js';
import { errorJson, refusalOf, retryHeaders } from './refusal.js';

const DEFAULT_MAX_BODY_BYTES = 32 * 1024 * 1024;

/** A decision that has a refusal, or `undefined` if the request may go on. */
type Refused = Pick<Decision, 'refusal' | 'meters'> | undefined;

/** Lets requests through to their handlers, or answers them with a refusal. Every adapter is built on one. */
export class Gate<Request, Reply> {
  readonly limiter: Limiter;
  readonly adapter: Adapter<Request, Reply>;
  readonly #engine: Engine;
  readonly #options: RequestOptions<Request, Reply>;
  readonly #routeLimits: readonly Limit[];
  readonly #misuse: MisuseWatch;
  /** The limiter's own limits, as they were when the plans were made. */
  #general!: readonly Limit[];
  #plan!: Plan;
  #shadowPlan!: Plan;
  readonly #maxWait: number | undefined;
  readonly #maxBodyBytes: number;

  static create<Request, Reply>(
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
    this.#maxBodyBytes = options.maxBodyBytes ?? DEFAULT_MAX_BODY_BYTES;
    const kind = kindOf(options.key);
    if (kind === 'secret') this.#engine.hashAllKeys();
    if (kind === 'hashed') this.#engine.credentials.areKeys = true;
    if (kind !== 'hashed' || options.fallback) this.#engine.credentials.hasOtherKeys = true;
    this.#makePlans();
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
    const admission = this.#admissionOf(request, reply);
    if (admission.isRefused) return false;
    const known = admission.answers.find(({ gate }) => gate === this);
    if (known) return known.isAdmitted;
    const isAdmitted = this.#admit(request, reply, admission);
    admission.answers.push({ gate: this, isAdmitted });
    return isAdmitted;
  }

  /** For frameworks whose middleware calls back: calls `next` if the handler should run, or with an error. */
  pass(request: Request, reply: Reply, next: (error?: Error) => void): void {
    const isAdmitted = this.admit(request, reply);
    if (isAdmitted === true) this.proceed(request, next);
    else Promise.resolve(isAdmitted).then((isNow) => isNow && this.proceed(request, next), next);
  }

  /** Runs what comes after the gate, with the request's lease as the current one. */
  proceed<Result>(request: Request, next: () => Result): Result {
    return runWith({ lease: Admission.of(this.adapter.identity(request)) }, next);
  }

  /** Answers the client with the refusal behind `error`. Resolves to false if there is none, or it is too late. */
  async answer(error: unknown, request: Request, reply: Reply): Promise<boolean> {
    const refusal = refusalOf(error);
    if (!refusal || this.#admissionOf(request, reply).exchange.headersSent) return false;
    await this.#refuse(request, reply, { refusal, meters: [] });
    return true;
  }

  /** Frees the slot of a request whose client has left, for frameworks that can tell when a handler has finished. */
  handlerDone(request: Request): void {
    Admission.of(this.adapter.identity(request))?.exchange.onHandlerDone();
  }

  #makePlans(): void {
    const { registry } = this.#engine;
    const limits = [...registry.general, ...registry.besideGeneral(this.#routeLimits)];
    this.#general = registry.general;
    this.#plan = new Plan(
      this.#engine,
      limits.filter(({ isShadow }) => !isShadow),
    );
    this.#shadowPlan = new Plan(
      this.#engine,
      limits.filter(({ isShadow }) => isShadow),
    );
  }

  #admissionOf(request: Request, reply: Reply): Admission {
    const { adapter } = this;
    let admission = Admission.of(adapter.identity(request));
    if (!admission) {
      admission = new Admission(adapter.identity(request), adapter.exchange(request, reply), this.#engine.clock);
      adapter.expose(request, admission);
    }
    const refuse = async (refusal: Refusal): Promise<unknown> => {
      await this.#refuse(request, reply, { refusal, meters: [] });
      return adapter.handled?.(reply);
    };
    const { countTokens } = this.#options;
    admission.source = { adapter, request, reply, maxBodyBytes: this.#maxBodyBytes, countTokens, refuse };
    return admission;
  }

  #admit(request: Request, reply: Reply, admission: Admission): MaybePromise<boolean> {
    const { exchange } = admission;
    this.#misuse.checkAge(exchange);
    let refused: MaybePromise<Refused>;
    try {
      refused = andThen(valueFor(request, this.#options.skip), (isSkipped) =>
        isSkipped || isPreflight(exchange.method, this.adapter.view(request)) || exchange.isOver
          ? undefined
          : this.#decide(request, admission),
      );
    } catch (error) {
      refused = Promise.reject(error);
    }
    return refused === undefined && !exchange.isOver ? true : this.#act(request, reply, admission, refused);
  }

  async #act(request: Request, reply: Reply, admission: Admission, pending: MaybePromise<Refused>): Promise<boolean> {
    const { exchange } = admission;
    let refused: Refused;
    let mistake: ClientError | undefined;
    try {
      refused = await pending;
    } catch (error) {
      // No handler has run, so nothing was used.
      admission.cancel();
      if (error instanceof BodyLimitError) {
        refused = { refusal: this.#engine.refuseOutright({}, refusal('request_too_large', error.message)), meters: [] };
      } else if (error instanceof BodyRefusedError) {
        this.#engine.refuse(error.decision);
        refused = error.decision;
      } else if (error instanceof ClientError) {
        mistake = error;
      } else if (!exchange.isOver) {
        throw error;
      }
    }
    if (!refused && !mistake && !exchange.isOver) return true;

    admission.cancel();
    if (refused && !exchange.isOver) await this.#refuse(request, reply, refused);
    else if (mistake && !exchange.isOver) this.#reject(request, reply, mistake);
    else this.adapter.abandon?.(reply);
    admission.isRefused = true;
    exchange.onHandlerDone();
    return false;
  }

  #decide(request: Request, admission: Admission): MaybePromise<Refused> {
    const engine = this.#engine;
    const options = this.#options;
    if (this.#general !== engine.registry.general) this.#makePlans();
    const plan = this.#plan;
    const { exchange } = admission;
    if (options.key === undefined || options.fallback) this.#misuse.checkProxies(this.adapter, request, exchange);
    const earlier = admission.leases.find((lease) => lease.engine === engine);
    const limits = earlier ? plan.limits.filter((limit) => !earlier.isUnder(limit)) : plan.limits;
    const needsRoom = !earlier || limits.length > 0 || options.estimate !== undefined;
    if (!needsRoom && this.#shadowPlan.limits.length === 0) return undefined;
    if (plan.readsLabels && options.labels === undefined) this.#misuse.checkLabels(limits);

    return andThen(describe(request, this.adapter.view(request), options), (description) => {
      const hold = (decision: Decision | undefined): Refused => {
        // With no decision, the request keeps its earlier lease.
        const result = decision ? engine.conclude(decision) : earlier;
        if (!(result instanceof MeteredLease)) return decision;
        admission.hold(result, options);
        if (plan.countsTokens && description.estimate !== false) admission.readResponse();
        this.#observe(request, admission, result, description);
        return undefined;
      };
      if (!needsRoom) return hold(undefined);
      const decideOn = (
        inspection: Inspection | undefined,
        abortable: { signal: AbortSignal },
      ): MaybePromise<Refused> => {
        if (exchange.isOver) return undefined;
        const call = plan.callFor(description, inspection, earlier?.request.size, this.#maxWait);
        // Events name the model where a parser has left it in plain sight. No limit here depends on it.
        if (!inspection && !earlier) call.model ??= textOf(fields(this.adapter.body(request)).model);
        // A body that another limiter has had read is in memory all the same.
        if (!inspection && admission.inspection) call.bytes = admission.inspection.bytes;
        if (earlier) return andThen(engine.widen(earlier, call, limits, abortable), hold);
        return andThen(engine.admit(call, limits, engine.maxWaitOf(call), abortable), hold);
      };
      if (!plan.readsBodyFor(description)) return decideOn(undefined, admission);

      const body = new PendingBody(engine, admission, this.#maxBodyBytes, () => {
        const call = plan.unreadCall(description, this.adapter.view(request).originalUrl, this.#maxWait);
        return {
          call,
          limits,
          maxWaitMs: earlier ? Math.min(earlier.request.maxWaitMs, this.#maxWait ?? Infinity) : engine.maxWaitOf(call),
        };
      });
      const inspection = this.#inspect(request, admission, 'inspection', body);
      if (!(inspection instanceof Promise)) return decideOn(inspection, body);
      return inspection.then((known) => decideOn(known, body)).finally(() => body.release());
    });
  }

  /** Serves shadow limits and listeners. The request has been admitted, and neither waits nor fails on their account. */
  #observe(request: Request, admission: Admission, lease: MeteredLease, description: Description): void {
    const engine = this.#engine;
    const plan = this.#shadowPlan;
    const isHeard = engine.events.listeners.settle.length > 0;
    if (plan.limits.length === 0 && !isHeard) return;
    const isEstimated = description.estimate !== false;
    if (isEstimated && (plan.countsTokens || isHeard)) admission.readResponse();
    if (plan.readsLabels && this.#options.labels === undefined) this.#misuse.checkLabels(plan.limits);

    const tell = (inspection: Inspection | undefined): void => {
      const limits = plan.limits.filter((limit) => !lease.isUnder(limit));
      if (limits.length === 0 && lease.caller.model !== undefined) return;
      try {
        engine.addShadows(lease, plan.callFor(description, inspection, lease.request.size, undefined), limits);
      } catch (cause) {
        engine.events.warn({ code: 'shadow_failed', message: `A shadow limit could not be tried. ${cause}`, cause });
      }
    };
    const wantsBody = !admission.inspection && (plan.readsBodyFor(description) || (isHeard && isEstimated));
    const inspection = wantsBody
      ? this.#inspect(request, admission, 'passiveInspection', new PassiveBody(engine, admission, this.#maxBodyBytes))
      : admission.inspection;
    if (inspection instanceof Promise) inspection.then(tell, () => tell(undefined));
    else tell(inspection);
  }

  #inspect(
    request: Request,
    admission: Admission,
    field: 'inspection' | 'passiveInspection',
    reading: BodyReading,
  ): MaybePromise<Inspection> {
    if (admission[field]?.hasBody) return admission[field];
    const { countTokens } = this.#options;
    return andThen(admission.exchange.readRequest(this.adapter.body(request), reading), (body) => {
      const inspection = new Inspection(body, this.adapter.view(request).originalUrl, countTokens);
      inspection.countsTokens = admission[field]?.countsTokens ?? false;
      admission[field] = inspection;
      return inspection;
    });
  }

  #reject(request: Request, reply: Reply, mistake: ClientError): void {
    const headers = { 'x-should-retry': 'false', ...(mistake.status === 401 && { 'www-authenticate': 'Bearer' }) };
    this.adapter.prepare(reply, mistake.status, headers);
    this.adapter.sendJson(reply, errorJson(mistake, this.adapter.view(request).originalUrl));
  }

  async #refuse(request: Request, reply: Reply, refused: NonNullable<Refused>): Promise<void> {
    const refusal = refused.refusal!;
    const { onRefused } = this.#options;
    const { exchange } = this.#admissionOf(request, reply);
    // The headers of an earlier lease would contradict the refusal's.
    exchange.setLimitHeaders(undefined);
    this.adapter.prepare(reply, refusal.status, {
      ...limitHeaders(refused.meters, this.#options, false),
      ...retryHeaders(refusal),
    });
    const hasReplied =
      onRefused && (await this.adapter.repliesIn(reply, () => onRefused(new LimitError(refusal), request, reply)));
    if (!hasReplied && !exchange.headersSent)
      this.adapter.sendJson(reply, errorJson(refusal, this.adapter.view(request).originalUrl));
  }
}

function isPreflight(method: string | undefined, request: FrameworkRequest): boolean {
  if (method !== 'OPTIONS') return false;
  const { headers } = request;
  if (headers['access-control-request-method'] === undefined) return false;
  return !Number(headers['content-length']) && headers['transfer-encoding'] === undefined;
}
