// The ledger on a real PostgreSQL with default settings: what it adds to a request, how fast it writes, and how fast it answers.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { setImmediate as nextTurn } from 'node:timers/promises';
import pg from 'pg';
import { createLimiter, type Limiter, type LimitOptions, memoryStore } from 'tokenweir';
import { ledger, type Query } from 'tokenweir/ledger';
import { compare, cpuTime, type Measured, measured, show, timed } from './support/compare.js';
import { PostgresServer } from './support/postgres-server.js';

const KEYS = Array.from({ length: 1000 }, (_, index) => `tenant-${index}`);
const STORED_ROWS = 5_000_000;
const JANUARY = { from: '2027-01', to: '2027-02' };

const server = await new PostgresServer().start();
const db = new pg.Pool({ connectionString: server.url() });
const spool = mkdtempSync(`${tmpdir()}/tokenweir-`);

const BUDGET: LimitOptions = { name: 'plan', usd: 1e6, per: 'month' };
const newLimiter = (limit: LimitOptions) => createLimiter({ store: memoryStore(), limits: [limit] });
const limiter = newLimiter(BUDGET);
const book = ledger(limiter, { db, spool });

function print(work: string, figure: Measured, unit: string): void {
  console.log(`Ledger, ${work}: ${show(figure, unit)}`);
}

async function makeCalls(on: Limiter, count: number): Promise<void> {
  for (let call = 0; call < count; call++) {
    const key = KEYS[(call * 7919) % KEYS.length];
    const labels = { team: 'search' };
    const lease = await on.acquire({ key, model: 'gpt-4.1', labels, inputTokens: 300, maxOutputTokens: 200 });
    lease.settle({ inputTokens: 300, outputTokens: 100 + (call % 50) });
  }
}

/** The calls come in bursts of 1,000, which is one batch at 20,000 calls a second. */
async function costPerCall(name: string, limit: LimitOptions): Promise<void> {
  const bursts = 20;
  const [bare, recorded] = [newLimiter(limit), newLimiter(limit)];
  const own = ledger(recorded, { db, spool });
  async function round(on: Limiter): Promise<{ onPath: number; cpu: number }> {
    const cpuBefore = cpuTime();
    let onPath = 0;
    for (let burst = 0; burst < bursts; burst++) {
      onPath += (await timed(1000, () => makeCalls(on, 1000))) / bursts;
      await (on === recorded ? own.flush() : nextTurn());
    }
    return { onPath, cpu: (cpuTime() - cpuBefore) / (bursts * 1000) };
  }
  for (const [figure, work] of [
    ['onPath', 'acquire and settle'],
    ['cpu', "the process's CPU for a call, writing included"],
  ] as const) {
    const { without, withLedger } = await compare({
      without: async () => (await round(bare))[figure],
      withLedger: async () => (await round(recorded))[figure],
    });
    console.log(`Ledger, ${work}, under ${name}: ${show(withLedger, 'µs')}, against ${show(without, 'µs')} with none`);
  }
  await own.close();
}

/** The time runs from the first call until the database has confirmed the last. */
async function throughput(work: string): Promise<void> {
  const count = 100_000;
  const rates: number[] = [];
  for (let round = 0; round < 5; round++) {
    const microseconds = await timed(count, async () => {
      for (let made = 0; made < count; made += 100) await makeCalls(limiter, 100).then(() => nextTurn());
      await book.flush();
    });
    rates.push(1e6 / microseconds);
  }
  print(work, measured(rates), 'calls a second');
}

/** Replaces the rows with copies of one, spread evenly over the keys and over `days` from 1 January. */
async function fill(days: number): Promise<void> {
  await db.query(`create table sample as select * from tokenweir_calls limit 1; truncate tokenweir_calls;
    insert into tokenweir_calls
    select timestamptz '2027-01-01Z' + n * interval '${days} days' / ${STORED_ROWS}, calls, input_tokens + n % 900,
      output_tokens + n % 70, cache_read_tokens, cache_write_tokens, usd + n % 900 * 0.000002,
      'tenant-' || n::bigint * 7919 % ${KEYS.length}, model, provider, labels, source, price_source, response_id, details,
      left(event_id, 17) || 'copy' || n, line, corrects, corrected_at, nextval('tokenweir_position'), duration_ms, status,
      charges, target, requested_model
    from sample, generate_series(0, ${STORED_ROWS - 1}) as n;
    drop table sample`);
  await db.query('vacuum analyze tokenweir_calls');
  await db.query('checkpoint');
}

async function queries(table: string): Promise<void> {
  const millisecondsOf = (query: Query) => timed(1000, () => book.query(query));
  let turn = 0;
  const { oneKey, everyone, byLimit, recent } = await compare(
    {
      oneKey: () => millisecondsOf({ ...JANUARY, where: { key: KEYS[(turn++ * 37) % KEYS.length] }, by: 'day' }),
      everyone: () => millisecondsOf({ ...JANUARY, by: 'key' }),
      byLimit: () => millisecondsOf({ ...JANUARY, limit: 'plan', by: 'key' }),
      recent: () => timed(1000, () => book.recent({ where: { key: KEYS[(turn++ * 37) % KEYS.length] } })),
    },
    7,
  );
  print(`one key's month by day, ${table}`, oneKey, 'ms');
  print(`everyone's month by key, ${table}`, everyone, 'ms');
  print(`the same at a limit's price, ${table}`, byLimit, 'ms');
  print(`one key's latest calls, ${table}`, recent, 'ms');
}

await costPerCall('a budget', BUDGET);
await costPerCall('a token limit', { tokens: 1e9, per: '1d' });
await fill(365);
await queries('5 million rows in a year');
await fill(31);
await queries('5 million rows in that month');
await throughput('writing to a table of 5 million rows');

await book.close();
await db.end();
await server.stop();
rmSync(spool, { recursive: true });
