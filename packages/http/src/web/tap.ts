import { setImmediate as nextTurn } from 'node:timers/promises';
import { asBuffer, type MaybePromise } from '@tokenweir/common';
import type { Clock, Lease } from '@tokenweir/core';
import type { Chunk } from '@tokenweir/llm';
import { IdleWatch } from './idle-watch.js';

/** A body of one chunk shows its end on the second read. It then settles even if its response is never read. */
const CHUNKS_AHEAD = 2;

export interface StreamObserver {
  onChunk(chunk: Chunk): void;
  /** It is called once. A whole body ends for its reader only when this has resolved. */
  onEnd(wasCut: boolean): MaybePromise<unknown>;
}

/** Shows an observer a body as its reader takes it, which keeps back-pressure. */
export class StreamTap {
  readonly #source: ReadableStreamDefaultReader<Uint8Array>;
  readonly #readSource: ReadableStreamDefaultReader<Uint8Array>['read'];
  readonly #observer: StreamObserver;
  readonly #idleWatch: IdleWatch;
  #isOver = false;

  /** A source may call a model each time that it is pulled, so it is read with `lease` as its context. */
  constructor(source: ReadableStream<Uint8Array>, observer: StreamObserver, clock: Clock, lease: Lease) {
    this.#source = source.getReader();
    this.#readSource = lease.bind(() => this.#source.read());
    this.#observer = observer;
    this.#idleWatch = new IdleWatch(clock, () => this.cut());
  }

  /** The body to send on. One that is all there already is given as bytes, so that its server can state its length. */
  async body(): Promise<Uint8Array | ReadableStream<Uint8Array> | undefined> {
    const first = this.#read();
    const second = first.then((chunk) => chunk && this.#read());
    const isWhole = second.then(
      (chunk) => chunk === undefined,
      () => false,
    );
    if (await Promise.race([isWhole, nextTurn(false)])) return first;
    const begun = [first, second];
    return new ReadableStream(
      {
        pull: (controller) => this.#pull(controller, begun.shift() ?? this.#read()),
        cancel: (reason) => this.cut(reason),
      },
      { highWaterMark: CHUNKS_AHEAD },
    );
  }

  /** Ends the body here, and tells its source to stop. */
  cut(reason?: unknown): void {
    if (this.#isOver) return;
    this.#end(true);
    this.#source.cancel(reason).catch(() => {});
  }

  /** The next chunk, or `undefined` at the end. */
  async #read(): Promise<Uint8Array | undefined> {
    try {
      const { done, value } = await this.#readSource();
      // A reader that is still there must not take a part for the whole.
      if (this.#isOver) throw new DOMException('The response was cut off.', 'AbortError');
      if (done) {
        await this.#end(false);
        return undefined;
      }
      // Some servers also take text as a chunk.
      const bytes = typeof value === 'string' ? Buffer.from(value) : asBuffer(value);
      this.#observer.onChunk(bytes);
      return bytes;
    } catch (error) {
      this.cut(error);
      throw error;
    }
  }

  async #pull(
    controller: ReadableStreamDefaultController<Uint8Array>,
    next: Promise<Uint8Array | undefined>,
  ): Promise<void> {
    this.#idleWatch.waitForSource();
    const chunk = await next;
    if (!chunk) return controller.close();
    controller.enqueue(chunk);
    if (controller.desiredSize! <= 0) this.#idleWatch.waitForReader();
  }

  #end(wasCut: boolean): MaybePromise<unknown> {
    if (this.#isOver) return undefined;
    this.#isOver = true;
    this.#idleWatch.stop();
    return this.#observer.onEnd(wasCut);
  }
}
