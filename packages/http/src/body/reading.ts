import type { MaybePromise } from '@tokenweir/common';
import { BodyCopy, type Peeked } from './copy.js';

/** Node reads up to this much of any body without being asked, so a smaller one is not counted while it is read. */
const UNCOUNTED_BYTES = 64 * 1024;

/** One reading of a request's body. It counts the bytes as they arrive, since a stated length proves nothing. */
export abstract class BodyReading {
  /** How much of the body is read. A longer one could never fit in the queue's memory. */
  readonly maxBytes: number;
  /** Whether the handler waits for the reading. Only then may chunks be held back from the request's own stream. */
  protected readonly isAwaited: boolean = false;
  /** The bytes that have been counted. */
  protected bytes = 0;
  #copy: BodyCopy | undefined;
  #failure: Error | undefined;

  constructor(maxBodyBytes: number, maxQueueBytes: number) {
    this.maxBytes = Math.min(maxBodyBytes, Math.max(maxQueueBytes, UNCOUNTED_BYTES));
  }

  /** It is awaited before anything is read of a body that states its `length`, and throws if nothing should be. */
  expect(_length: number): MaybePromise<void> {}

  /** Gives the copy that `source` writes. A compressed body has two copies, and counts as the larger. */
  copy(source: (copy: BodyCopy) => void): Promise<Peeked> {
    this.throwIfStopped();
    const onGrowth = (bytes: number): void => {
      if (bytes > Math.max(this.bytes, UNCOUNTED_BYTES)) this.count(bytes);
    };
    this.#copy = new BodyCopy(this.maxBytes, onGrowth, this.isAwaited);
    return this.#copy.fill(source);
  }

  /** Ends the reading with `reason`, and stops counting the body. */
  stop(reason: Error): void {
    this.fail(reason);
    this.release();
  }

  /** Stops counting the body. */
  release(): void {
    if (this.bytes > 0) this.count(0);
  }

  /** Ends the reading with `reason`. What has been read still counts. */
  protected fail(reason: Error): void {
    this.#failure ??= reason;
    this.#copy?.fail(reason);
  }

  protected throwIfStopped(): void {
    if (this.#failure) throw this.#failure;
  }

  /** Sets `bytes`, and has the limiter count them. */
  protected abstract count(bytes: number): void;
}
