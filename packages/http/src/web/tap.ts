import type { MaybePromise } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';
import type { Chunk } from '@tokenweir/llm';

/** A body that nobody has read for this long is given up, or it would keep its lease for ever. */
const ABANDONED_MS = 5 * 60_000;

/** A body of one chunk shows its end on the second read. It then settles even if its response is never read. */
const CHUNKS_AHEAD = 2;

export interface StreamObserver {
  onChunk(chunk: Chunk): void;
  /** It is called once. A whole body ends for its reader only when this has resolved. */
  onEnd(wasCut: boolean): MaybePromise<unknown>;
}

/** Shows an observer a body as its reader takes it, which keeps back-pressure. */
export class StreamTap {
  readonly stream: ReadableStream<Uint8Array>;
  readonly #source: ReadableStreamDefaultReader<Uint8Array>;
  readonly #observer: StreamObserver;
  readonly #clock: Clock;
  #isOver = false;
  /** When it began to wait for its reader. It is `undefined` while it waits for the source. */
  #idleSince: number | undefined;
  #cancelWatch: (() => void) | undefined;

  constructor(source: ReadableStream<Uint8Array>, observer: StreamObserver, clock: Clock) {
    this.#source = source.getReader();
    this.#observer = observer;
    this.#clock = clock;
    this.stream = new ReadableStream(
      { pull: (controller) => this.#pull(controller), cancel: (reason) => this.cut(reason) },
      { highWaterMark: CHUNKS_AHEAD },
    );
  }

  /** Ends the body here, and tells its source to stop. */
  cut(reason?: unknown): void {
    if (this.#isOver) return;
    this.#end(true);
    this.#source.cancel(reason).catch(() => {});
  }

  async #pull(controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    this.#idleSince = undefined;
    const { done, value } = await this.#source.read().catch((error: unknown) => {
      this.#end(true);
      throw error;
    });
    // A reader that is still there must not take a part for the whole.
    if (this.#isOver) throw new DOMException('The response was cut off.', 'AbortError');
    if (done) {
      await this.#end(false);
      return controller.close();
    }
    // Some servers also take text as a chunk.
    this.#observer.onChunk(
      typeof value === 'string' ? value : Buffer.from(value.buffer, value.byteOffset, value.byteLength),
    );
    controller.enqueue(value);
    if (controller.desiredSize! > 0) return;
    this.#idleSince = this.#clock.now();
    if (!this.#cancelWatch) this.#watch();
  }

  #watch(): void {
    if (this.#idleSince !== undefined && this.#clock.now() - this.#idleSince >= ABANDONED_MS) this.cut();
    else this.#cancelWatch = this.#clock.setTimer(() => this.#watch(), ABANDONED_MS, { background: true });
  }

  #end(wasCut: boolean): MaybePromise<unknown> {
    if (this.#isOver) return undefined;
    this.#isOver = true;
    this.#cancelWatch?.();
    return this.#observer.onEnd(wasCut);
  }
}
