// Upgrades ten million rows of release 0.2.0 while a writer of that release goes on, and then reads their feed.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { createLimiter } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { measured, show, timed } from './support/compare.js';
import { PostgresServer } from './support/postgres-server.js';

const STORED_ROWS = 10_000_000;

const server = await new PostgresServer().start();
const db = new pg.Pool({ connectionString: server.url() });

let written = 0;

/** Adds rows that have only the columns of that release. */
async function write(count: number): Promise<void> {
  await db.query(`insert into tokenweir_calls
    select timestamptz '2027-01-01Z' + n * interval '1 second', 1, 300, 100, 0, 0, 0.0014, 'tenant-' || n % 1000, 'gpt-4.1',
      'openai', '{}', 'reported', 'list', null, '{}', 'event-' || n, 0
    from generate_series(${written + 1}, ${written + count}) as n`);
  written += count;
}

/** Times `work`, while a batch of 100 rows is written every 10 ms. */
async function underWrites(name: string, work: () => Promise<unknown>): Promise<void> {
  let isOver = false;
  let slowestMs = 0;
  async function keepWriting(): Promise<void> {
    while (!isOver) {
      slowestMs = Math.max(slowestMs, await timed(1000, () => write(100)));
      await sleep(10);
    }
  }
  const writing = keepWriting();
  await sleep(200);
  const workMs = await timed(1000, work);
  isOver = true;
  await writing;
  console.log(`Ledger, ${name}: ${workMs.toFixed(0)} ms, and the slowest write meanwhile ${slowestMs.toFixed(0)} ms`);
}

async function timePages(): Promise<void> {
  const times: number[] = [];
  let cursor: string | undefined;
  while (times.length < 20)
    times.push(await timed(1000, async () => ({ cursor } = await book.feed({ after: cursor }))));
  console.log(`Ledger, a further page of 1,000 rows: ${show(measured(times), 'ms')}`);
}

await db.query(readFileSync(new URL('../test/fixtures/ledger-1/schema.sql', import.meta.url), 'utf8'));
await write(STORED_ROWS);
await db.query('vacuum analyze tokenweir_calls');
await db.query('checkpoint');

const limiter = createLimiter({ limits: [{ requests: 1 }] });
let book!: ReturnType<typeof ledger>;
await underWrites('doing nothing', () => sleep(2000));
await underWrites('upgrading the tables', () => {
  book = ledger(limiter, { db, spool: false });
  return book.flush();
});
await underWrites("the feed's first page, which builds its index", () => book.feed());
await timePages();

await book.close();
await db.end();
await server.stop();
