// A large CSV export from the ledger: how long it takes, how long it holds up the event loop, and the memory that it needs.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { PGlite } from '@electric-sql/pglite';
import pg from 'pg';
import { createLimiter } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { PostgresServer } from './support/postgres-server.js';

const LINES = Number(process.argv[2] ?? 900_000);

/** Each call has its own day and key, and so its own line. */
const FILL = `insert into tokenweir_calls
  select timestamptz '2027-01-01Z' + n % 30 * interval '1 day', 1, 300 + n % 900, 100, 0, 0, n % 900 * 0.000002 + 0.001,
    'tenant-' || n / 30, 'gpt-4.1', 'openai', '{}', 'reported', 'list', null, '{}', 'event-' || n, 0
  from generate_series(0, ${LINES - 1}) as n`;

async function measure(name: string, db: pg.Pool | PGlite): Promise<void> {
  const book = ledger(createLimiter({ limits: [{ tokens: 1000 }] }), { db, spool: false });
  await book.flush();
  await (db as pg.Pool).query(FILL);
  const delays = monitorEventLoopDelay({ resolution: 1 });
  const [start, before] = [performance.now(), process.memoryUsage.rss()];
  let [bytes, peak] = [0, before];
  delays.enable();
  for await (const chunk of book.csvStream({ by: ['day', 'key', 'model'] })) {
    bytes += chunk.length;
    peak = Math.max(peak, process.memoryUsage.rss());
  }
  delays.disable();
  const figures = [
    `${Math.round(bytes / 1e6)} MB in ${((performance.now() - start) / 1000).toFixed(1)} s`,
    `longest pause ${Math.round(delays.max / 1e6)} ms`,
    `${Math.round((peak - before) / 1e6)} MB more memory`,
  ];
  console.log(`Ledger, a CSV of ${LINES} lines from ${name}: ${figures.join(', ')}`);
  await book.close();
}

const server = await new PostgresServer().start();
const pool = new pg.Pool({ connectionString: server.url() });
await measure('PostgreSQL', pool);
await pool.end();
await server.stop();

const embedded = await PGlite.create();
await measure('PGlite in memory', embedded);
await embedded.close();
