import { setImmediate as nextTurn } from 'node:timers/promises';
import type { FileLock } from './file-lock.js';
import { Journal } from './journal.js';

/** The journal is rewritten once it is twice what it was after the last time, and at least this long. */
const MIN_BYTES = 1024 * 1024;
/** Changes wait to be saved while a step gathers its lines, which takes this long. */
const STEP_MS = 15;
/** A failed rewrite may have filled the disk for a moment. The pause after one doubles, between these bounds. */
const MIN_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 600_000;

/** Writes a fresh journal that has each account once, in steps, to replace one that has grown. */
export class Rewriter {
  /** Whether the journal has secrets that a rewrite would remove. */
  hasSecrets = false;
  readonly #lock: FileLock;
  readonly #allLines: () => Iterator<Buffer>;
  /** The fresh journal, and the lines that it still lacks. */
  #draft: { readonly journal: Journal; readonly lines: Iterator<Buffer> } | undefined;
  #dueAtBytes = MIN_BYTES;
  #pauseMs = 0;
  #pausedUntil = 0;

  constructor(lock: FileLock, allLines: () => Iterator<Buffer>) {
    this.#lock = lock;
    this.#allLines = allLines;
  }

  get isUnderWay(): boolean {
    return this.#draft !== undefined;
  }

  isDue({ length }: Journal): boolean {
    return (this.hasSecrets || length >= this.#dueAtBytes) && Date.now() >= this.#pausedUntil;
  }

  /** Begins or continues a draft. `saved` is what the old journal has gained since the last step. Gives `true` once it is whole. */
  async step(saved: Buffer): Promise<boolean> {
    const lines = this.#draft ? [saved] : [];
    this.#draft ??= { journal: Journal.draft(this.#lock), lines: this.#allLines() };
    let isWhole = false;
    for (const stopAt = Date.now() + STEP_MS; !isWhole && Date.now() < stopAt; await nextTurn()) {
      const next = this.#draft.lines.next();
      if (next.done) isWhole = true;
      else lines.push(next.value);
    }
    await this.#draft.journal.append(Buffer.concat(lines));
    return isWhole;
  }

  /** Puts a whole draft in the place of `path`. */
  publish(path: string): Journal {
    const journal = this.#draft!.journal.publish(path);
    this.#draft = undefined;
    this.#dueAtBytes = Math.max(2 * journal.length, MIN_BYTES);
    this.#pauseMs = 0;
    this.hasSecrets = false;
    return journal;
  }

  /** Removes the draft after a failure, and puts off the next attempt. */
  abandon(): void {
    const draft = this.#draft;
    this.#draft = undefined;
    this.#pauseMs = Math.min(Math.max(2 * this.#pauseMs, MIN_PAUSE_MS), MAX_PAUSE_MS);
    this.#pausedUntil = Date.now() + this.#pauseMs;
    draft?.journal.discard();
  }
}
