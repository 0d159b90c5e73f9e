import { type Deferred, deferred } from '@tokenweir/common';
import { LimitError, UNAVAILABLE } from '@tokenweir/core/store';
import type { Answer, Batch, Replicas } from './batch.js';

/** The pause between two checks doubles up to this. */
const MAX_PAUSE_MS = 200;

/** A batch with amendments that the primary has applied. */
interface Unconfirmed extends Deferred<void> {
  readonly sequence: number;
  /** A replica that has come this far has the batch. It is unknown until the first check. */
  offset: number;
}

/**
 * Follows amendments until every replica has them, so that no failover can lose one that was confirmed. `WAIT` alone
 * cannot show that. It knows only the writes of one connection, and not how many replicas there should be.
 */
export class Replication {
  readonly #unconfirmed = new Set<Unconfirmed>();
  readonly #check: () => void;
  readonly #prompt: (count: number) => void;
  /** It is set from when a check is due until that has been answered. */
  #timer: NodeJS.Timeout | undefined;
  #pauseMs = 1;

  /** `check` sends a batch that asks how far the replicas are. `prompt` asks them to tell their primary now. */
  constructor(check: () => void, prompt: (count: number) => void) {
    this.#check = check;
    this.#prompt = prompt;
  }

  /** One promise for each batch that is still followed. It rejects if Redis turns out to have lost the batch. */
  get confirmations(): Promise<void>[] {
    return Array.from(this.#unconfirmed, ({ promise }) => promise);
  }

  learn({ sequence, checksReplicas, amendments }: Batch, { now, lostAfter, replicas }: Answer): void {
    // A reply that was lost with its receipt may have told of a loss.
    if (now === undefined) this.#rejectAfter(0);
    else if (lostAfter !== undefined) this.#rejectAfter(lostAfter);
    if (checksReplicas) this.#confirmBefore(sequence, replicas);
    if (replicas && amendments.length > 0) this.#follow(sequence);
    if (this.#unconfirmed.size === 0 || this.#timer) return;
    this.#timer = setTimeout(this.#check, this.#pauseMs).unref();
    this.#pauseMs = Math.min(this.#pauseMs * 2, MAX_PAUSE_MS);
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#rejectAfter(0);
  }

  #follow(sequence: number): void {
    this.#pauseMs = 1;
    const unconfirmed = { ...deferred<void>(), sequence, offset: Infinity };
    // Nobody waits for a batch whose amendments were all outdated.
    unconfirmed.promise.catch(() => {});
    this.#unconfirmed.add(unconfirmed);
  }

  #confirmBefore(sequence: number, replicas: Replicas | undefined): void {
    this.#timer = undefined;
    const earlier = [...this.#unconfirmed].filter((each) => each.sequence < sequence);
    if (replicas && earlier.some(({ offset }) => offset === Infinity)) this.#prompt(replicas.online);
    for (const each of earlier) {
      // A server that has restarted counts from 0 again.
      each.offset = Math.min(each.offset, replicas?.written ?? 0);
      if (replicas && replicas.replicated < each.offset) continue;
      this.#unconfirmed.delete(each);
      each.resolve();
    }
  }

  #rejectAfter(sequence: number): void {
    for (const each of this.#unconfirmed) {
      if (each.sequence <= sequence) continue;
      this.#unconfirmed.delete(each);
      each.reject(new LimitError(UNAVAILABLE));
    }
  }
}
