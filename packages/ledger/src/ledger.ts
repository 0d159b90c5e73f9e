import type { Readable } from 'node:stream';
import { checkFields, invalid, wholeNumber } from '@tokenweir/common';
import type { Limiter, Status } from '@tokenweir/core';
import { Database, type PgLiteQueries, type PgPool, type TextRow } from '@tokenweir/sql';
import { csvOf } from './csv.js';
import { CsvStreams } from './csv-streams.js';
import type { Entry } from './entry.js';
import { Feed, type FeedOptions, type FeedPage } from './feed.js';
import { type PruneOptions, prune } from './prune.js';
import { type CheckedQuery, checkQuery, type Query } from './query.js';
import { type RecentQuery, recentCalls } from './recent.js';
import { CHANGE_KINDS, callRow, changeRow } from './rows.js';
import { Spool } from './spool.js';
import { chosenFolder, defaultFolder } from './spool-folder.js';
import { allStepwiseTotals, needsSteps } from './stepwise-totals.js';
import { READ_TIMEOUT_MS, type Totals, totalsOf, totalsStatement } from './totals.js';
import { failed, Warnings } from './warnings.js';
import { Writer } from './writer.js';

export interface LedgerOptions {
  /** Your own `pg` Pool, or a PGlite instance. The ledger never closes it. */
  db: PgPool | PgLiteQueries;
  /**
   * The folder where rows wait while the database is down. Processes that write to the same database may share it. With
   * `false`, rows wait only in memory. Default: a folder for this database, under `.tokenweir` in the working directory.
   */
  spool?: string | false;
  /** How large the spool may grow. Default 1 GiB. */
  maxSpoolBytes?: number;
}

export interface Ledger {
  /** Sums the calls that match. That includes every call that this process has charged so far. */
  query(query?: Query): Promise<Totals[]>;
  /** The same totals, as text that is safe to open in a spreadsheet. */
  csv(query?: Query): Promise<string>;
  /** The same text as a stream of bytes, for a result of any size. Destroying it frees its connection. */
  csvStream(query?: Query): Readable;
  /** The latest calls that match, newest first. A call that has been corrected is given once, as it now stands. */
  recent(query?: RecentQuery): Promise<Entry[]>;
  /** The calls, corrections and adjustments that follow a cursor. Following the cursors gives every row once. */
  feed(options?: FeedOptions): Promise<FeedPage>;
  /** Deletes old rows in small batches, and resolves to how many. Several processes may do so at once. */
  prune(options: PruneOptions): Promise<number>;
  /** Resolves once the database has every row so far, and rejects if it cannot take them now. */
  flush(): Promise<void>;
  /** Stops recording. It gives the database 5 s to take the last rows, and leaves any others in the spool. */
  close(): Promise<void>;
}

const DEFAULT_SPOOL_BYTES = 1024 ** 3;
const MAX_MEMORY_BYTES = 64 * 1024 ** 2;

/** Writes each of the limiter's calls, and each change that an operator makes, to PostgreSQL or PGlite. */
export function ledger(limiter: Limiter, options: LedgerOptions): Ledger {
  if (typeof limiter?.tryAcquire !== 'function') throw invalid('limiter', 'the result of createLimiter()', limiter);
  checkFields('the options of ledger()', options, ['db', 'spool', 'maxSpoolBytes']);
  const maxSpoolBytes = wholeNumber('maxSpoolBytes', options.maxSpoolBytes ?? DEFAULT_SPOOL_BYTES, 1);
  const { clock } = limiter;
  const database = new Database(options.db, clock);
  const warnings = new Warnings(limiter);
  const folder = spoolFolder(options.spool, database, warnings);
  const spool = folder === undefined ? undefined : new Spool(folder, maxSpoolBytes, clock, warnings);
  const writer = new Writer({ database, spool, maxMemory: Math.min(maxSpoolBytes, MAX_MEMORY_BYTES), clock, warnings });
  const csvStreams = new CsvStreams(database, clock, prepare);
  const feed = new Feed(database, warnings, flush);
  let closing: Promise<void> | undefined;

  const stops = [
    limiter.on('charge', (event) => writer.add(callRow(event))),
    limiter.on('flush', ({ waitUntil }) => waitUntil(writer.flushBeforeFreeze())),
    ...CHANGE_KINDS.map((kind) => limiter.on(kind, (event) => writer.add(changeRow(kind, event)))),
  ];

  /** Leases that are still open will be charged, so a ledger that is closed before its limiter waits for their rows. */
  function stopIfIdle(): void {
    const { active } = limiter.stats();
    if (active > 0) warnings.closedEarly(active);
    else for (const stop of stops) stop();
  }

  async function flush(): Promise<void> {
    if (closing) throw new Error('tokenweir: the ledger is closed.');
    await writer.flush().catch(failed('brought up to date'));
  }

  /** A misspelt limit would give an invoice of $0. One that this limiter lacks may be retired, or another process's. */
  async function prepare({ limit }: CheckedQuery): Promise<void> {
    await flush();
    if (limit === undefined || limiter.status().limits.some((each) => each.name === limit && mayCountUsd(each))) return;
    const text = 'select from tokenweir_calls where charges ? $1 limit 1';
    const rows = await database.run({ text, values: [limit], timeoutMs: READ_TIMEOUT_MS }).catch(failed('read'));
    if (rows.length === 0) throw invalid('limit', 'the name of a limit on usd', limit);
  }

  async function select(query: CheckedQuery): Promise<TextRow[]> {
    await prepare(query);
    return totalRows(database, query).catch(failed('read'));
  }

  return {
    async query(query = {}) {
      const checked = checkQuery(query);
      return (await select(checked)).map((row) => totalsOf(row, checked.groups));
    },
    async csv(query = {}) {
      const checked = checkQuery(query);
      return csvOf(await select(checked), checked.groups);
    },
    csvStream: (query = {}) => csvStreams.open(checkQuery(query)),
    recent: (query = {}) => recentCalls(database, query, flush),
    feed: (options = {}) => feed.read(options),
    prune: (options) => prune(database, options, flush, () => closing !== undefined),
    flush,
    close() {
      if (closing) return closing;
      stops.push(limiter.on('settle', stopIfIdle));
      stopIfIdle();
      feed.close();
      closing = Promise.all([writer.close(), csvStreams.close()]).then(() => {});
      return closing;
    },
  };
}

async function totalRows(database: Database, query: CheckedQuery): Promise<TextRow[]> {
  const isStepwise = database.isEmbedded && (await needsSteps(database, query));
  return isStepwise ? allStepwiseTotals(database, query) : database.run(totalsStatement(query));
}

/** A limit shows no amounts if any of them is a function. */
function mayCountUsd({ amounts }: Status['limits'][number]): boolean {
  return 'usd' in amounts || Object.keys(amounts).length === 0;
}

function spoolFolder(spool: unknown, { address }: Database, warnings: Warnings): string | undefined {
  if (spool === false) return undefined;
  if (spool === undefined) return address === undefined ? undefined : defaultFolder(address, warnings);
  if (typeof spool !== 'string' || spool.trim() === '') throw invalid('spool', "a folder's path, or false", spool);
  return chosenFolder(spool, warnings);
}
