// tokenweir-gateway on PostgreSQL against the bare proxy, and on its embedded database under a steady load.
// `LOAD=postgres` or `LOAD=embedded` runs one of them.
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { setTimeout as pause } from 'node:timers/promises';
import { PGlite } from '@electric-sql/pglite';
import { createLimiter } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { chosen, compare, quantile, report, timed } from './support/compare.js';
import { PostgresServer } from './support/postgres-server.js';
import { startServer } from './support/server-process.js';
import { type GatewayApp, startGatewayApp } from './work/gateway-app.js';
import { GatewayClient } from './work/gateway-client.js';

const CALLS_A_SECOND = 300;
const STORED_ROWS = 1_000_000;

const provider = await startServer(new URL('gateway-provider.ts', import.meta.url));
const providerPort = provider.port;
const folder = mkdtempSync(`${tmpdir()}/tokenweir-`);

async function onPostgres(): Promise<void> {
  const postgres = await new PostgresServer().start();
  const databaseUrl = postgres.url();
  const app = await startGatewayApp({ folder, providerPort, databaseUrl });
  const bare = await startServer(new URL('gateway-server.ts', import.meta.url), [
    'Fastify',
    `${providerPort}`,
    databaseUrl,
  ]);
  const key = await app.issueKey();
  const client = new GatewayClient(key);
  for (const [name, title, warmUps] of [
    ['whole', 'whole reply', 14],
    ['burst', '50 events', 2],
  ] as const) {
    const rounds = { app: client.cpuRound(app, name, 600), bare: client.cpuRound(bare, name, 600) };
    await compare(rounds, warmUps);
    const cpu = await compare(rounds, 11);
    report(`tokenweir-gateway on PostgreSQL, ${title}`, 'µs', cpu.app, 'The bare proxy on that store', cpu.bare);
  }
  assert.equal((await app.usageOf(key)).calls, client.callsTo(app));
  await client.assertCharged(bare);
  client.close();
  for (const server of [app, bare]) server.stop();
  await postgres.stop();
}

/** The calls are spread over 1,000 keys and the last six days, so every range of the dashboard has them all. */
async function fillEmbedded(): Promise<void> {
  const db = await PGlite.create(`${folder}/database`);
  await ledger(createLimiter({ limits: [] }), { db, spool: false }).close();
  await db.exec(`insert into tokenweir_calls
    select now() - (${STORED_ROWS} - n) * interval '6 days' / ${STORED_ROWS}, 1, 500 + n % 900, 100, 0, 0,
      0.0018 + n % 900 * 0.000002, 'k' || left(md5((n % 1000)::text), 12), 'gpt-4.1', 'openai', '{"team": "search"}',
      'reported', 'list', 'chatcmpl-' || md5(n::text), '{}', 'earlier-' || lpad(n::text, 16, '0'), 0, null, null,
      nextval('tokenweir_position'), 900, 200, '{"key-month": 0.002}', 'openai', 'gpt-4.1'
    from generate_series(1, ${STORED_ROWS}) as n`);
  await db.close();
}

/** Starts `work` at a steady rate, whether or not the last has ended. Gives each one's milliseconds from when it was due. */
async function steadily(perSecond: number, isOver: () => boolean, work: () => Promise<unknown>): Promise<number[]> {
  const times: Promise<number>[] = [];
  for (let dueAt = performance.now(); !isOver(); dueAt += 1000 / perSecond) {
    const since = dueAt;
    if (since > performance.now()) await pause(since - performance.now());
    times.push(work().then(() => performance.now() - since));
  }
  return Promise.all(times);
}

/** Opens each range of the history in turn, and gives the milliseconds of each. */
async function readHistory(app: GatewayApp): Promise<number[]> {
  const times: number[] = [];
  for (const days of [7, 30, 90]) times.push(await timed(1000, () => app.dashboard(`data=history&days=${days}`)));
  return times;
}

async function embedded(): Promise<void> {
  await fillEmbedded();
  const app = await startGatewayApp({ folder, providerPort, onOneCore: true });
  const key = await app.issueKey();
  const client = new GatewayClient(key);
  const call = client.caller(app, 'whole');
  const warmAt = performance.now() + 10_000;
  await steadily(CALLS_A_SECOND, () => performance.now() > warmAt, call);
  await app.ask('longestPauseMs');

  let isOver = false;
  const [history, calls, changes] = await Promise.all([
    readHistory(app).finally(() => (isOver = true)),
    steadily(CALLS_A_SECOND, () => isOver, call),
    steadily(1, () => isOver, app.issueKey),
    steadily(
      1,
      () => isOver,
      () => app.dashboard('data='),
    ),
  ]);
  const longestPause = await app.ask<number>('longestPauseMs');
  assert.equal((await app.usageOf(key)).calls, client.callsTo(app));

  const at = (times: number[], share: number): string => `${Math.round(quantile(times, share))} ms`;
  console.log(`
The embedded database on one core, ${calls.length} calls at ${CALLS_A_SECOND} a second, with the dashboard open on a million rows:
The longest pause of the event loop is ${Math.round(longestPause)} ms.
A call takes ${at(calls, 0.5)} at the median, ${at(calls, 0.99)} at the 99th percentile and ${at(calls, 1)} at most.
Issuing a key takes ${at(changes, 0.5)} at the median and ${at(changes, 1)} at most.
A range of the history takes ${at(history, 0.5)}.
`);
  client.close();
  app.stop();
}

for (const load of chosen({ postgres: onPostgres, embedded })) await load();
provider.stop();
rmSync(folder, { recursive: true, maxRetries: 3 });
