import { deferred } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';
import { type Database, migrate } from '@tokenweir/sql';
import { insert } from './insert.js';
import { Outbox } from './outbox.js';
import type { Row } from './rows.js';
import { SCHEMA } from './schema.js';
import type { Spool } from './spool.js';
import { toSpooled } from './spool-lines.js';
import type { Warnings } from './warnings.js';

/** How long rows are gathered for a batch. */
const GATHER_MS = 50;
/** The pause after a failure. It doubles with each one. */
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 5000;
/** How often an idle process looks for rows that others have left in the spool. */
const IDLE_MS = 30_000;
const CLOSE_TIMEOUT_MS = 5000;
/** How long a serverless function waits for its rows, and how long once the database has failed or been too slow. */
const FREEZE_TIMEOUT_MS = 5000;
const FREEZE_TIMEOUT_IN_OUTAGE_MS = 500;

/** The writers that may have rows in memory. They share one `exit` listener. */
const unfinished = new Set<Writer>();

function onExit(): void {
  for (const writer of unfinished) {
    const lost = writer.finish();
    // Node prints a process warning on a later tick, and there is none now.
    if (lost > 0) console.error(`tokenweir: the ledger lost ${lost} of its rows when the process exited.`);
  }
}

export interface WriterParts {
  readonly database: Database;
  readonly spool: Spool | undefined;
  /** The characters of JSON that may wait in memory while the spool takes none. */
  readonly maxMemory: number;
  readonly clock: Clock;
  readonly warnings: Warnings;
}

/**
 * Decides when rows go to the database. It makes one attempt at a time, and so takes one connection at most.
 *
 * Rows are gathered for a moment, and what follows depends on its state. While the database is up, they get an attempt.
 * While it is down, they are spooled, and a timer makes the attempts. Once it is closed, they get one last attempt.
 */
export class Writer {
  readonly #parts: WriterParts;
  readonly #outbox: Outbox;
  /** The rows that are being gathered. They become JSON later, off the request's path. */
  #gathered: Row[] = [];
  #cancelGathering: (() => void) | undefined;
  #cancelNextAttempt: (() => void) | undefined;
  /** It resolves when the latest attempt has ended, however that went. */
  #lastAttempt: Promise<void> = Promise.resolve();
  /** An attempt that has not yet begun, which every caller of `flush` can share. */
  #queuedAttempt: Promise<void> | undefined;
  #abort = new AbortController();
  #isMigrated = false;
  #failures = 0;
  /** Whether a serverless function has given up waiting since the last attempt that succeeded. */
  #isSlow = false;
  #isClosed = false;

  constructor(parts: WriterParts) {
    this.#parts = parts;
    this.#outbox = new Outbox(parts.spool, parts.maxMemory, parts.clock, parts.warnings);
    this.#flushInBackground();
  }

  add(row: Row): void {
    this.#gathered.push(row);
    if (this.#cancelGathering) return;
    // This is the only timer that keeps the process alive, so that a script's last rows get one attempt.
    this.#cancelGathering = this.#parts.clock.setTimer(this.#onGathered, GATHER_MS);
    if (unfinished.size === 0) process.on('exit', onExit);
    unfinished.add(this);
  }

  /** Resolves once the database has every row that was added before now. If that fails, they are spooled first. */
  flush(): Promise<void> {
    this.#endGathering();
    if (this.#queuedAttempt) return this.#queuedAttempt;
    const { signal } = this.#abort;
    const attempt = this.#lastAttempt.then(() => this.#attempt(signal));
    this.#queuedAttempt = attempt;
    // The attempt itself warns of its failure.
    this.#lastAttempt = attempt.catch(() => {});
    return attempt;
  }

  /** Like `flush`, for a process that may be frozen. It never rejects, and spools the rows if the database is too slow. */
  async flushBeforeFreeze(): Promise<void> {
    const timeoutMs = this.#failures > 0 || this.#isSlow ? FREEZE_TIMEOUT_IN_OUTAGE_MS : FREEZE_TIMEOUT_MS;
    const waited = deferred<void>();
    const cancelTimer = this.#parts.clock.setTimer(() => {
      this.#isSlow = true;
      this.#parts.warnings.writeFailed(new Error(`It had not taken them ${timeoutMs / 1000} s after a response.`));
      void this.#outbox.save().then(waited.resolve);
    }, timeoutMs);
    // The attempt itself warns of its failure.
    await Promise.race([this.#isClosed ? this.close() : this.flush().catch(() => {}), waited.promise]);
    cancelTimer();
  }

  /** Makes a last attempt, and leaves the rest in the spool. A row that is added later is treated in the same way. */
  async close(): Promise<void> {
    this.#isClosed = true;
    const abort = this.#abort;
    const onTimeout = (): void => {
      this.#abort = new AbortController();
      abort.abort(new Error(`It had not taken them ${CLOSE_TIMEOUT_MS / 1000} s after close().`));
    };
    const cancelTimer = this.#parts.clock.setTimer(onTimeout, CLOSE_TIMEOUT_MS);
    this.#flushInBackground();
    const attempt = this.#lastAttempt;
    await attempt;
    cancelTimer();
    // If rows have come meanwhile, they have a `close` of their own.
    if (attempt === this.#lastAttempt && this.#gathered.length === 0) this.finish();
  }

  /** Puts what is in memory into the spool, without waiting for anything. Returns how many rows it did not take. */
  finish(): number {
    this.#endGathering();
    const lost = this.#outbox.saveOrDrop();
    unfinished.delete(this);
    if (unfinished.size === 0) process.off('exit', onExit);
    return lost;
  }

  readonly #onGathered = (): void => {
    this.#endGathering();
    if (this.#isClosed) void this.close();
    else if (this.#failures > 0) void this.#outbox.save();
    else void this.#lastAttempt.then(this.#flushUnlessDown);
  };

  /** After a failure the rows are in the spool, and the next attempt waits for its timer. */
  readonly #flushUnlessDown = (): void => {
    if (this.#failures === 0 && !this.#isClosed) this.#flushInBackground();
  };

  readonly #flushInBackground = (): void => void this.flush();

  #endGathering(): void {
    this.#cancelGathering?.();
    this.#cancelGathering = undefined;
    const rows = this.#gathered;
    this.#gathered = [];
    this.#outbox.add(rows);
  }

  async #attempt(signal: AbortSignal): Promise<void> {
    const { database, warnings, clock } = this.#parts;
    this.#queuedAttempt = undefined;
    this.#cancelNextAttempt?.();
    try {
      if (!this.#isMigrated) await migrate(database, SCHEMA, signal);
      this.#isMigrated = true;
      await this.#outbox.drain((lines) => this.#send(lines, signal));
      if (this.#failures > 0 || this.#isSlow) warnings.endOutage();
      this.#failures = 0;
      this.#isSlow = false;
    } catch (error) {
      // The database that comes back may be an empty one, or one that a newer release has upgraded.
      this.#isMigrated = false;
      this.#failures++;
      warnings.writeFailed(error);
      await this.#outbox.save();
      throw error;
    } finally {
      const delayMs = this.#failures ? Math.min(FIRST_RETRY_MS * 2 ** (this.#failures - 1), MAX_RETRY_MS) : IDLE_MS;
      if (!this.#isClosed) {
        this.#cancelNextAttempt = clock.setTimer(this.#flushInBackground, delayMs, { background: true });
      }
    }
  }

  async #send(lines: readonly string[], signal: AbortSignal): Promise<void> {
    const { database, spool, warnings } = this.#parts;
    const rejections = await insert(database, lines, signal);
    if (rejections.length === 0) return;
    const rejected = rejections.map(({ line }) => line);
    warnings.rejected(rejected.map(toSpooled), await spool?.setAside(rejected), rejections[0]!.cause);
  }
}
