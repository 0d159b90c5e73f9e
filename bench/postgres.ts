// The PostgreSQL store beside rate-limiter-flexible's, on one server with its default settings. `LOAD=alone` runs one load.
import { chosenNames, compare, type Round, report, timed } from './support/compare.js';
import { PostgresServer } from './support/postgres-server.js';
import { type ServerProcess, startServer } from './support/server-process.js';
import { acquiringOnPostgres, consumingOnPostgres, type Load, poolOn } from './work/postgres.js';
import type { Work } from './work/work.js';

const PROCESSES = 4;
const MILLION = 1_000_000;

const server = await new PostgresServer().start();
const url = server.url();
const db = poolOn(url);

/** The peer is slow, so it does fewer calls in a round. */
async function race(title: string, ours: Work, theirs: Work, calls: number, peersCalls: number): Promise<void> {
  const roundOf =
    (work: Work, count: number): Round =>
    () =>
      timed(count, () => work(count));
  const rounds = { tokenweir: roundOf(ours, calls), peer: roundOf(theirs, peersCalls) };
  await compare(rounds, 2);
  const { tokenweir, peer } = await compare(rounds, 7);
  report(`Reserve and settle on PostgreSQL, ${title}`, 'µs', tokenweir, 'rate-limiter-flexible', peer);
}

async function inOneProcess(title: string, load: Load, calls: number, peersCalls: number): Promise<void> {
  await race(title, acquiringOnPostgres(url, load), await consumingOnPostgres(url, load), calls, peersCalls);
}

async function fleetOf(side: string): Promise<Work> {
  const workers: ServerProcess[] = [];
  while (workers.length < PROCESSES) {
    workers.push(await startServer(new URL('postgres-worker.ts', import.meta.url), [side, url, '50']));
  }
  return async (count) => void (await Promise.all(workers.map(({ ask }) => ask('round', count / PROCESSES))));
}

/** Each side makes the rows of one key, and SQL copies them. */
async function amongAMillion(): Promise<void> {
  const load = { callers: 200, keys: MILLION };
  const ours = acquiringOnPostgres(url, { ...load, prefix: 'ours' });
  const theirs = await consumingOnPostgres(url, { ...load, prefix: 'theirs' });
  await Promise.all([ours(1), theirs(1)]);
  const others = `generate_series(1, ${MILLION - 1}) as n`;
  await db.query(
    `insert into ours_accounts select now() + interval '7 days', replace(id, '-0', '-' || n), account from ours_accounts, ${others}`,
  );
  await db.query(`insert into theirs select replace(key, '-0', '-' || n), points, expire from theirs, ${others}`);
  await db.query('vacuum analyze');
  await db.query('checkpoint');
  await race('200 callers among a million accounts', ours, theirs, 10_000, 2000);
  const { rows } = await db.query(`select pg_total_relation_size('ours_accounts') / ${MILLION} as bytes`);
  console.log(`\nAn account takes ${rows[0].bytes} bytes of the table and its indexes.\n`);
}

const loads = {
  many: () => inOneProcess('200 callers', { callers: 200, keys: 10_000 }, 10_000, 2000),
  alone: () => inOneProcess('1 caller', { callers: 1, keys: 1000 }, 1000, 1000),
  fleet: async () =>
    race('4 processes under one limit', await fleetOf('tokenweir'), await fleetOf('peer'), 20_000, 1000),
  million: amongAMillion,
};
for (const name of chosenNames(Object.keys(loads) as (keyof typeof loads)[])) await loads[name]();
// The server and the workers stop with this process.
process.exit();
