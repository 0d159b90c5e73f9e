import { andThen, type MaybePromise } from '@tokenweir/common';
import type { Call } from '@tokenweir/core';
import {
  type BufferedBody,
  type CallSize,
  type Decision,
  type Engine,
  type Limit,
  refusal,
} from '@tokenweir/core/internal';
import type { Admission } from './admission.js';
import { BodyReading } from './body/reading.js';

/** A longer body is worth a round trip to the store, to learn whether its request will be refused in any case. */
const LARGE_BYTES = 1024 * 1024;

const QUEUE_FULL = refusal('queue_full', 'Too many large requests are arriving or waiting.');

/** Ends the reading of a body, or the wait of its request, with a refusal that has not been counted yet. */
export class BodyRefusedError extends Error {
  readonly decision: Decision;

  constructor(decision: Decision) {
    super(decision.refusal!.message);
    this.decision = decision;
  }
}

/** What is known of a request before its body is read. */
export interface UnreadCall {
  readonly call: Call & CallSize;
  readonly limits: readonly Limit[];
  readonly maxWaitMs: number;
}

/** A body that a decision waits for. It counts against `maxQueueBytes` until its request is decided or is a waiter. */
export class PendingBody extends BodyReading {
  protected override readonly isAwaited = true;
  readonly #engine: Engine;
  readonly #admission: Admission;
  /** It is called only for a body that is large enough to count. */
  readonly #describe: () => UnreadCall;
  #buffered: BufferedBody | undefined;
  #isChecked = false;
  #waiting: AbortController | undefined;

  constructor(engine: Engine, admission: Admission, maxBodyBytes: number, describe: () => UnreadCall) {
    super(maxBodyBytes, engine.scheduler.backlogs.maxBytes);
    this.#engine = engine;
    this.#admission = admission;
    this.#describe = describe;
  }

  /** Aborts when the client leaves or the request is shed. It is made on demand, as only a waiter needs one. */
  get signal(): AbortSignal {
    this.#waiting ??= this.#startWaiting();
    return this.#waiting.signal;
  }

  override expect(length: number): MaybePromise<void> {
    return length > LARGE_BYTES ? andThen(this.#check(), () => this.throwIfStopped()) : undefined;
  }

  override stop(reason: Error): void {
    super.stop(reason);
    this.#waiting ??= new AbortController();
    this.#waiting.abort(reason);
  }

  protected count(bytes: number): void {
    const engine = this.#engine;
    const isFirst = !this.#buffered;
    this.bytes = bytes;
    try {
      this.#buffered ??= { request: engine.requestOf(this.#describe().call), onShed: (request) => this.#shed(request) };
      engine.scheduler.backlogs.resizeBody(this.#buffered, bytes);
      if (isFirst) this.#admission.stopAtEnd(this);
      if (this.bytes > LARGE_BYTES) this.#check();
    } catch (error) {
      // This runs inside the server's own reading, where an option's error would end the process.
      if (!this.#buffered) this.bytes = 0;
      this.stop(error as Error);
    }
  }

  /** Hands the body over to the queue, which counts its bytes as the waiter's from then on. */
  #startWaiting(): AbortController {
    const controller = new AbortController();
    const left = this.#admission.signal;
    if (left.aborted) controller.abort(left.reason);
    else left.addEventListener('abort', () => controller.abort(left.reason));
    this.#engine.scheduler.backlogs.allowShedding(controller.signal, (request) => this.#shed(request));
    this.release();
    return controller;
  }

  /** Stops the reading if the request is sure to be refused. */
  #check(): MaybePromise<void> {
    if (this.#isChecked) return undefined;
    this.#isChecked = true;
    const { call, limits, maxWaitMs } = this.#describe();
    return andThen(this.#engine.refusalOfAnySize(call, limits, maxWaitMs), (decision) => {
      if (decision) this.stop(new BodyRefusedError(decision));
    });
  }

  #shed(request: Decision['request']): void {
    this.stop(new BodyRefusedError(request.decided(QUEUE_FULL, [], this.#engine.clock.now())));
  }
}
