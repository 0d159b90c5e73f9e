import { EventEmitter, once } from 'node:events';
import { Readable } from 'node:stream';
import type { Clock } from '@tokenweir/core';
import type { Database } from '@tokenweir/sql';
import { csvOf } from './csv.js';
import type { CheckedQuery } from './query.js';
import { stepwiseTotals } from './stepwise-totals.js';
import { totalsStatement } from './totals.js';
import { failed } from './warnings.js';

/** These rows take a few milliseconds to turn into text. */
const PAGE_SIZE = 500;
/** On PGlite, this many of the table's blocks are summed in a step. That is about 1,000 calls. */
const BLOCKS = 24;
/** A reader that takes nothing for this long has left. */
const MAX_IDLE_MS = 300_000;

/** Frees what a stream holds in the database. Its reader gets `reason` if it reads again. */
type Stop = (reason: Error | null) => Promise<unknown>;

/** A ledger's CSV streams. Slow readers keep their connections, so only half of the pool is theirs, and the others wait. */
export class CsvStreams {
  readonly #database: Database;
  readonly #clock: Clock;
  readonly #prepare: (query: CheckedQuery) => Promise<void>;
  readonly #running = new Set<Stop>();
  readonly #turns = new EventEmitter().setMaxListeners(0);

  /** `prepare` is awaited before a query is sent. */
  constructor(database: Database, clock: Clock, prepare: (query: CheckedQuery) => Promise<void>) {
    this.#database = database;
    this.#clock = clock;
    this.#prepare = prepare;
  }

  /** The stream takes nothing from the database until it is read. */
  open(query: CheckedQuery): Readable {
    const stopped = new AbortController();
    let cancelTimer: (() => void) | undefined;
    const stop: Stop = (reason) => {
      cancelTimer?.();
      stopped.abort(reason);
      return chunks.return(undefined);
    };
    const chunks = this.#chunksInTurn(query, stop, stopped.signal);
    const onIdle = (): void =>
      void stop(new Error(`tokenweir: the CSV stream was not read for ${MAX_IDLE_MS / 60_000} minutes.`));

    const nextChunk = async (): Promise<string | null> => {
      cancelTimer?.();
      const { done, value } = await chunks.next();
      stopped.signal.throwIfAborted();
      if (done) return null;
      cancelTimer = this.#clock.setTimer(onIdle, MAX_IDLE_MS, { background: true });
      return value;
    };
    return new Readable({
      read() {
        nextChunk().then(
          (chunk) => this.push(chunk),
          (error: Error) => this.destroy(error),
        );
      },
      destroy: (error, callback) => void stop(error).then(() => callback(error)),
    });
  }

  /** A pool cannot end while a stream has one of its connections. */
  async close(): Promise<void> {
    await Promise.all(Array.from(this.#running, (stop) => stop(new Error('tokenweir: the ledger is closed.'))));
  }

  async *#chunksInTurn(query: CheckedQuery, stop: Stop, signal: AbortSignal): AsyncGenerator<string> {
    const maxRunning = Math.max(Math.floor(this.#database.maxConnections / 2), 1);
    while (this.#running.size >= maxRunning) await once(this.#turns, 'free', { signal });
    this.#running.add(stop);
    try {
      await this.#prepare(query);
      yield* this.#chunks(query, signal);
    } finally {
      this.#running.delete(stop);
      this.#turns.emit('free');
    }
  }

  /** The headings come with the first rows, so a query that fails gives no text at all. */
  async *#chunks(query: CheckedQuery, signal: AbortSignal): AsyncGenerator<string> {
    const pages = this.#database.isEmbedded
      ? stepwiseTotals(this.#database, query, { blocks: BLOCKS, rows: PAGE_SIZE }, signal)
      : this.#database.pages(totalsStatement(query), PAGE_SIZE, MAX_IDLE_MS, signal);
    let isFirst = true;
    try {
      for await (const rows of pages) {
        if (isFirst || rows.length > 0) yield csvOf(rows, query.groups, isFirst);
        isFirst = false;
      }
    } catch (cause) {
      failed('read')(cause);
    }
  }
}
