import type { Clock } from '@tokenweir/core';
import { type ChunkSource, IdleWatch } from '@tokenweir/http';
import type { ResponseReader } from '@tokenweir/llm';
import type { StallTimer } from './failover/stall-timer.js';
import { type ArrivingBody, joined } from './transports/transport.js';
import { usageChunkFilter } from './usage-chunk.js';

export interface BodyOptions {
  readonly clock: Clock;
  /** The body is written to it as it goes by. */
  readonly reader: ResponseReader;
  readonly stallTimer: StallTimer | undefined;
  /** Leaves out the chunk that has only usage. */
  readonly hidesUsage: boolean;
  /** Called once, before the caller sees the end of the body. */
  readonly onEnd: (wasCut: boolean) => void;
}

/** A provider's body on its way to the caller, which is read for its usage as it goes by. */
export class MeteredBody implements ChunkSource {
  readonly #source: ArrivingBody;
  readonly #options: BodyOptions;
  readonly #filter: ReturnType<typeof usageChunkFilter> | undefined;
  #idleWatch: IdleWatch | undefined;
  /** What has been read from the source, and not yet by the caller. */
  #ahead: Buffer[] = [];
  #isOver = false;
  #isComplete = false;
  #isAbandoned = false;

  constructor(source: ArrivingBody, options: BodyOptions) {
    this.#source = source;
    this.#options = options;
    this.#filter = options.hidesUsage ? usageChunkFilter() : undefined;
  }

  /** Reads ahead of the caller until `isEnough` says so, or the body ends. */
  async readAhead(isEnough: () => boolean): Promise<void> {
    do await this.#readOne();
    while (!this.#isOver && !isEnough());
  }

  /** Gives what has been read ahead, and stops the rest. */
  takeAhead(): Buffer {
    const bytes = joined(this.#ahead);
    this.cancel();
    return bytes;
  }

  /** Starts watching for the ends that no read would notice: an abort, and a caller that has stopped reading. */
  handOver(): this {
    if (this.#isOver) return this;
    this.#source.onFailure = () => this.#end(true);
    this.#idleWatch = new IdleWatch(this.#options.clock, () => this.#abandon());
    this.#idleWatch.waitForReader();
    return this;
  }

  async read(): Promise<Buffer | undefined> {
    if (this.#isAbandoned) throw new Error('The stream was cancelled, as nobody had read it for five minutes.');
    this.#idleWatch?.waitForSource();
    while (this.#ahead.length === 0 && !this.#isComplete) await this.#readOne();
    if (!this.#isOver) this.#idleWatch?.waitForReader();
    return this.#ahead.length === 0 ? undefined : joined(this.#ahead.splice(0));
  }

  cancel(reason?: unknown): void {
    this.#ahead = [];
    this.#isComplete = true;
    this.#end(true);
    this.#source.cancel(reason);
  }

  /** A caller that comes back must not take the part that it has for the whole. */
  #abandon(): void {
    this.#isAbandoned = true;
    this.cancel();
  }

  async #readOne(): Promise<void> {
    const { reader, stallTimer } = this.#options;
    const { progress } = reader;
    let chunk: Buffer | undefined;
    try {
      stallTimer?.startWaiting();
      chunk = await this.#source.read();
    } catch (error) {
      this.#end(true);
      throw error;
    }
    if (chunk && !this.#isOver) reader.write(chunk);
    stallTimer?.stopWaiting(reader.progress > progress);
    const shown = this.#filter ? this.#filter(chunk) : chunk;
    if (shown?.length) this.#ahead.push(shown);
    if (chunk) return;
    this.#isComplete = true;
    this.#end(false);
  }

  #end(wasCut: boolean): void {
    if (this.#isOver) return;
    this.#isOver = true;
    const { reader, stallTimer, onEnd } = this.#options;
    this.#idleWatch?.stop();
    stallTimer?.cancel();
    reader.end();
    onEnd(wasCut);
  }
}
