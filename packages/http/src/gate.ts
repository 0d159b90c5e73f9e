import { andThen, invalid, type MaybePromise } from '@tokenweir/common';
import type { Clock, Limiter, Refusal } from '@tokenweir/core';
import { enableContext, enterRequest, runRequest } from '@tokenweir/core/context';
import { doorOf } from '@tokenweir/core/internal';
import type { TokenCounter } from '@tokenweir/llm';
import type { Adapter } from './adapter.js';
import { Admission, type Entrance, type Visit } from './admission.js';
import { Answers } from './answers.js';
import { BodyMemory } from './body/memory.js';
import { BodyReading } from './body/reading.js';
import { type Describe, describerFor, valueFor } from './caller.js';
import { Checkpoint, type Refused } from './checkpoint.js';
import { ClientError } from './client-error.js';
import type { Exchange } from './exchange.js';
import { MisuseWatch } from './misuse.js';
import {
  checkRouteOptions,
  limiterFrom,
  type RateLimitOptions,
  type RequestOptions,
  type RouteOptions,
} from './options.js';
import { refusalOf } from './refusal.js';

const DEFAULT_MAX_BODY_BYTES = 32 * 1024 * 1024;

/** Lets requests through to their handlers, or answers them with a refusal. Every adapter is built on one. */
export class Gate<Request, Reply> implements Entrance<Request, Reply> {
  readonly limiter: Limiter;
  readonly adapter: Adapter<Request, Reply>;
  readonly clock: Clock;
  readonly countTokens: TokenCounter | undefined;
  readonly #options: RequestOptions<Request, Reply>;
  readonly #describe: Describe<Request>;
  readonly #checkpoint: Checkpoint;
  readonly #answers: Answers<Request, Reply>;
  readonly #misuse: MisuseWatch;
  readonly #memory: BodyMemory;
  /** Whether a request that it skips also gets back what the app's own middleware has taken for it. */
  readonly #exempts: boolean;

  static create<Request, Reply>(
    adapter: Adapter<Request, Reply>,
    options: RateLimitOptions<Request, Reply>,
    limiter: Limiter = limiterFrom(options),
  ): Gate<Request, Reply> {
    return new Gate(adapter, limiter, options, new Checkpoint(doorOf(limiter), [], options), false);
  }

  private constructor(
    adapter: Adapter<Request, Reply>,
    limiter: Limiter,
    options: RequestOptions<Request, Reply>,
    checkpoint: Checkpoint,
    exempts: boolean,
  ) {
    this.adapter = adapter;
    this.limiter = limiter;
    this.clock = limiter.clock;
    this.countTokens = options.countTokens;
    this.#options = options;
    this.#describe = describerFor(options);
    this.#checkpoint = checkpoint;
    this.#answers = new Answers(adapter, options);
    this.#misuse = new MisuseWatch(checkpoint.door);
    this.#memory = BodyMemory.of(checkpoint.door);
    this.#exempts = exempts;
  }

  /** A gate on the same limiter, with further limits and other options. The app's own may run before it. */
  route(options: RouteOptions<Request, Reply> = {}): Gate<Request, Reply> {
    if (options?.skip === true && options.limits === undefined) {
      const expected =
        "a function. The app's own middleware runs first, so to exempt a route, give that one a skip function or mount the route before it";
      throw invalid("a route's skip", expected, true);
    }
    return this.inPlaceFor(options);
  }

  /** Like `route`, for a gate that runs in place of this one. */
  inPlaceFor(options: RouteOptions<Request, Reply>): Gate<Request, Reply> {
    checkRouteOptions(options);
    const given = Object.entries(options).filter(([, value]) => value !== undefined);
    const merged = { ...this.#options, ...Object.fromEntries(given) };
    // On a route with limits of its own, `skip` means those.
    const exempts = options.skip !== undefined && options.limits === undefined;
    return new Gate(this.adapter, this.limiter, merged, this.#checkpoint.with(options.limits ?? [], merged), exempts);
  }

  /**
   * Whether the handler should run. If not, the request has been refused or its client has left. It is a promise only
   * if something has to be waited for, and it never throws.
   */
  admit(request: Request, reply: Reply): MaybePromise<boolean> {
    const admission = this.#admissionOf(request, reply);
    if (admission.isRefused) return false;
    for (let visit: Visit | undefined = admission.visit; visit; visit = visit.previous) {
      if (visit.gate === this && visit.isAdmitted !== undefined) return visit.isAdmitted;
    }
    const visit = this.#visit(admission, request, reply);
    visit.isAdmitted = this.#admit(request, reply, admission);
    return visit.isAdmitted;
  }

  /** Like `admit`, for a guard. The request's lease is the current one from here on. */
  guard(request: Request, reply: Reply): MaybePromise<boolean> {
    const isAdmitted = this.admit(request, reply);
    const admission = this.#admissionOf(request, reply);
    // Watching may begin only once the decision has come, which is too late to enter a context.
    if (this.#checkpoint.mayWatchCalls(admission)) enableContext();
    enterRequest(this.adapter.identity(request), admission);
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
    const identity = this.adapter.identity(request);
    return runRequest(identity, { lease: Admission.of(identity) }, next);
  }

  /** Answers the client with the refusal behind `error`. Resolves to false if there is none, or it is too late. */
  async answer(error: unknown, request: Request, reply: Reply): Promise<boolean> {
    const refusal = refusalOf(error);
    if (!refusal) return false;
    const admission = this.#admissionOf(request, reply);
    this.#visit(admission, request, reply);
    if (admission.exchange.headersSent) return false;
    await this.refuse(request, reply, refusal);
    return true;
  }

  refuse(request: Request, reply: Reply, refusal: Refusal): Promise<void> {
    return this.#answers.refuse(request, reply, this.#admissionOf(request, reply).exchange, refusal, []);
  }

  readingFor(key: string): BodyReading {
    return new BodyReading(this.#memory, key, this.#options.maxBodyBytes ?? DEFAULT_MAX_BODY_BYTES);
  }

  /** Gives back a handler's result. If that is a promise, a request whose client has left keeps its slot until it settles. */
  follow<Result>(request: Request, result: Result): Result {
    if (result instanceof Promise) Admission.of(this.adapter.identity(request))?.exchange.follow(result);
    return result;
  }

  #admissionOf(request: Request, reply: Reply): Admission {
    const { adapter } = this;
    const identity = adapter.identity(request);
    let admission = Admission.of(identity);
    if (!admission) {
      admission = new Admission(identity, adapter.exchange(request, reply));
      adapter.expose(request, admission);
    }
    return admission;
  }

  #visit(admission: Admission, request: Request, reply: Reply): Visit {
    admission.visit = { gate: this, request, reply, previous: admission.visit, isAdmitted: undefined };
    return admission.visit;
  }

  #admit(request: Request, reply: Reply, admission: Admission): MaybePromise<boolean> {
    const { exchange } = admission;
    this.#misuse.checkAge(exchange);
    let refused: MaybePromise<Refused | undefined>;
    try {
      const isSkipped = valueFor(request, this.#options.skip);
      refused =
        isSkipped instanceof Promise
          ? isSkipped.then((isNow) => this.#decide(request, admission, isNow))
          : this.#decide(request, admission, isSkipped);
    } catch (error) {
      refused = Promise.reject(error);
    }
    return refused === undefined && !exchange.isOver ? true : this.#act(request, reply, admission, refused);
  }

  #decide(request: Request, admission: Admission, isSkipped: boolean | undefined): MaybePromise<Refused | undefined> {
    const { adapter } = this;
    const options = this.#options;
    const checkpoint = this.#checkpoint;
    const { exchange } = admission;
    if (isSkipped) return this.#exempts ? checkpoint.exempt(admission) : undefined;
    if (isPreflight(exchange) || exchange.isOver || !checkpoint.concerns(admission)) return undefined;
    if (options.key === undefined || options.fallback) this.#misuse.checkProxies(adapter, request, exchange);
    if (options.labels === undefined) this.#misuse.checkLabels(checkpoint.plan);
    return andThen(this.#describe(request, adapter.view(request)), (known) => checkpoint.decide(admission, known));
  }

  /** Waits for a decision, and answers the client if the handler is not to run. */
  async #act(
    request: Request,
    reply: Reply,
    admission: Admission,
    pending: MaybePromise<Refused | undefined>,
  ): Promise<boolean> {
    const { exchange } = admission;
    let refused: Refused | undefined;
    let mistake: ClientError | undefined;
    try {
      refused = await pending;
    } catch (error) {
      // No handler has run, so nothing was used.
      admission.cancel();
      if (error instanceof ClientError) mistake = error;
      else if (!exchange.isOver) throw error;
    }
    if (!refused && !mistake && !exchange.isOver) return true;

    admission.cancel();
    admission.dropBody();
    if (exchange.isOver) this.adapter.abandon?.(reply);
    else if (refused) await this.#answers.refuse(request, reply, exchange, refused.refusal, refused.meters);
    else this.#answers.reject(request, reply, mistake!);
    admission.isRefused = true;
    exchange.onHandlerDone();
    return false;
  }
}

function isPreflight(exchange: Exchange): boolean {
  if (exchange.method !== 'OPTIONS' || exchange.requestHeader('access-control-request-method') === undefined)
    return false;
  return !Number(exchange.requestHeader('content-length')) && exchange.requestHeader('transfer-encoding') === undefined;
}
