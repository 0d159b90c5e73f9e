/**
 * Gives every row once, in pages.
 *
 * A row takes its `position` from a sequence as it is inserted, so a lower position may be committed after a higher one.
 * But a writer locks its table before it takes any. So the feed notes the highest position that it can see, and waits for
 * the writers that have a lock at that moment. No row can appear below that position afterwards. Transaction ids would
 * spare the wait, but they begin again when a dump is restored, and any long transaction on the server holds them up.
 *
 * Rows of release 0.2.0 have no position. So a new reader first gets the history, which is all that was there when it began,
 * in the order of time. After that it gets rows by their position.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import { checkFields, invalid } from '@tokenweir/common';
import type { Database, Statement, TextRow } from '@tokenweir/sql';
import { ADJUSTMENT_ENTRY, CALL_ENTRY, checkTop, type Entry, entryOf } from './entry.js';
import { FeedIndexes } from './feed-indexes.js';
import { READ_TIMEOUT_MS } from './totals.js';
import { failed, type Warnings } from './warnings.js';

export interface FeedOptions {
  /** The `cursor` of the page before. With none, the feed begins at the ledger's first row. */
  after?: string | null | undefined;
  /** The most rows to give. Default 1,000, and 10,000 at most. */
  top?: number;
}

export interface FeedPage {
  /** There are none once the reader has caught up. */
  rows: Entry[];
  /** Store it once the rows have been dealt with. */
  cursor: string;
}

/** A row's place in the history. It is as the database spells it. */
type Place = readonly [at: string, position: string, correctedAt: string, eventId: string, line: string];

/** The reader has had the rows up to `position`. While it is in the history, it has had only those of them up to `place`. */
type Cursor = readonly [position: string, place?: Place];

const DEFAULT_ROWS = 1000;
/** A feed waits this long for writers, and then gives an empty page. It is real time, as the database's is. */
const MAX_WAIT_MS = 2000;
const POLL_MS = 10;

/** The cursor of a reader that has had nothing. */
const START = 'start';
const FIRST_PLACE: Place = ['-infinity', '0', '-infinity', '', '0'];

/** A statement's snapshot is taken before it reads the locks. */
const PROGRESS = `select greatest(
    (select max(position) from tokenweir_calls), (select max(position) from tokenweir_changes), 0)::text as position,
  (select json_agg(virtualtransaction)::text from pg_locks
    where relation in ('tokenweir_calls'::regclass, 'tokenweir_changes'::regclass) and mode = 'RowExclusiveLock' and granted
      and database = (select oid from pg_database where datname = current_database())
      and pid is distinct from pg_backend_pid()) as writers`;

function encode(cursor: Cursor): string {
  return Buffer.from(JSON.stringify(cursor)).toString('base64url');
}

function decode(after: unknown): Cursor | undefined {
  if (after === undefined || after === null || after === START) return undefined;
  try {
    const [position, place] = JSON.parse(Buffer.from(after as string, 'base64url').toString());
    if (/^\d+$/.test(position) && (place === undefined || place.length === FIRST_PLACE.length)) {
      return place ? [position, place] : [position];
    }
  } catch {
    // The error below says what was expected.
  }
  throw invalid('after', 'a cursor that feed() has given, or left out', after);
}

/** The first rows of both tables, by `order`. It has the columns of a call's row, which an adjustment is given too. */
function pageOf(condition: string, order: string, top: number, values: unknown[]): Statement {
  const first = (table: string, entry: string): string =>
    `select ${entry}, position, at, corrected_at, event_id, line
    from (select * from ${table} as rows where ${condition} order by ${order} limit ${top}) as first`;
  const adjustments = `(select *, null::timestamptz as corrected_at, -1 as line from tokenweir_changes where kind = 'adjust')`;
  const text = `select entry, position::text as last_position,
      json_build_array(at, coalesce(position, 0)::text, coalesce(corrected_at, '-infinity'), event_id, line::text)::text as last_place
    from (${first('tokenweir_calls', CALL_ENTRY)} union all ${first(adjustments, ADJUSTMENT_ENTRY)}) as page
    order by ${order} limit ${top}`;
  return { text, values, timeoutMs: READ_TIMEOUT_MS };
}

function historyPage(position: string, place: Place, top: number): Statement {
  const order = `at, coalesce(position, 0), coalesce(corrected_at, '-infinity'), event_id, line`;
  const [at, correctedAt] = ['$2::text::timestamptz', '$4::text::timestamptz'];
  const condition = `coalesce(position, 0) <= $1::text::bigint and at >= (select ${at})
    and (${order}) > ((select ${at}), $3::text::bigint, (select ${correctedAt}), $5::text, $6::text::integer)`;
  return pageOf(condition, order, top, [position, ...place]);
}

function newerPage(after: string, upTo: string, top: number): Statement {
  return pageOf('position > $1::bigint and position <= $2::bigint', 'position', top, [after, upTo]);
}

export class Feed {
  readonly #database: Database;
  readonly #indexes: FeedIndexes;
  readonly #flush: () => Promise<void>;
  readonly #closed = new AbortController();

  constructor(database: Database, warnings: Warnings, flush: () => Promise<void>) {
    this.#database = database;
    this.#indexes = new FeedIndexes(database, warnings, this.#closed.signal);
    this.#flush = flush;
  }

  async read(options: FeedOptions): Promise<FeedPage> {
    checkFields('the options of feed()', options, ['after', 'top']);
    const cursor = decode(options.after);
    const top = checkTop(options.top ?? DEFAULT_ROWS);
    await this.#flush();
    return this.#pageAfter(cursor, top).catch(failed('read'));
  }

  /** A pool cannot end while an index is being built on one of its connections. */
  close(): void {
    this.#closed.abort(new Error('It has been closed.'));
  }

  async #pageAfter(cursor: Cursor | undefined, top: number): Promise<FeedPage> {
    await this.#indexes.ensure();
    if (!cursor) {
      const position = await this.#finalPosition();
      return position === undefined ? { rows: [], cursor: START } : this.#pageAfter([position, FIRST_PLACE], top);
    }
    const [position, place] = cursor;
    if (place) {
      const rows = await this.#database.run(historyPage(position, place, top));
      if (rows.length === top)
        return { rows: rows.map(entryOf), cursor: encode([position, JSON.parse(rows.at(-1)!.last_place!)]) };
      const newer = await this.#pageAfter([position], top - rows.length);
      return { rows: [...rows.map(entryOf), ...newer.rows], cursor: newer.cursor };
    }
    const upTo = await this.#finalPosition();
    const rows: TextRow[] = upTo === undefined ? [] : await this.#database.run(newerPage(position, upTo, top));
    return { rows: rows.map(entryOf), cursor: encode([rows.at(-1)?.last_position ?? position]) };
  }

  /** A position up to which no further row can appear. It is `undefined` if a writer is taking too long to tell. */
  async #finalPosition(): Promise<string | undefined> {
    const deadline = performance.now() + MAX_WAIT_MS;
    const { position, writers } = await this.#progress();
    let awaited = writers;
    while (awaited.length > 0) {
      if (performance.now() > deadline) return undefined;
      await sleep(POLL_MS);
      const { writers: present } = await this.#progress();
      awaited = awaited.filter((writer) => present.includes(writer));
    }
    return position;
  }

  async #progress(): Promise<{ position: string; writers: string[] }> {
    const [row] = await this.#database.run({ text: PROGRESS, timeoutMs: READ_TIMEOUT_MS });
    return { position: row!.position!, writers: JSON.parse(row!.writers ?? '[]') };
  }
}
