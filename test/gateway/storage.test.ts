import { existsSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { freePort } from '../../bench/support/redis-server.js';
import { startBillingProvider } from '../support/billing-provider.js';
import { runGateway, startGatewayApp } from '../support/gateway-app.js';
import { fillLedger } from '../support/ledger.js';
import { hasPostgres, poolOn } from '../support/postgres.js';
import { newDatabase } from '../support/postgres-databases.js';
import { startRelay } from '../support/postgres-relay.js';
import { hasRedis, ownServer } from '../support/redis.js';
import { scratchFile } from '../support/stores.js';

/** Each call costs this much. */
const CALL_USD = (100_000 * 2 + 100 * 8) / 1e6;
const PASSWORD = 'correct-horse';
/** Making the embedded database takes seconds. */
const SLOW = { timeout: 90_000 };

async function envWith(storage = {}) {
  const provider = await startBillingProvider({ usage: [100_000, 100] });
  return { OPENAI_API_KEY: 'sk-provider', OPENAI_BASE_URL: `${provider.url}/v1`, ...storage };
}

async function ask({ url }, { key }) {
  const response = await fetch(`${url}/v1/chat/completions`, {
    method: 'POST',
    headers: { authorization: `Bearer ${key}`, 'content-type': 'application/json' },
    body: JSON.stringify({
      model: 'gpt-4.1',
      max_tokens: 100,
      messages: [{ role: 'user', content: 'Hello from tenant-1' }],
    }),
  });
  const { error } = await response.json();
  return error?.code ?? 'served';
}

const launch = (env, data) => runGateway(['serve', '--port', '0', '--data', data], env);

async function refusalOf(env, data = dirname(scratchFile())) {
  const gateway = launch(env, data);
  expect(await gateway.exitCode()).toBe(1);
  expect(gateway.output()).not.toMatch(/^\s+at /m);
  return gateway.output();
}

/** Kills the gateway as soon as it has confirmed two keys and a revocation, and gives the one that follows it. */
async function expectToSurviveKill(gateway, env) {
  const spent = await gateway.issue({ usd: CALL_USD });
  expect(await ask(gateway, spent)).toBe('served');
  await gateway.admin('GET', '/spend');
  const [kept, revoked] = [await gateway.issue(), await gateway.issue()];
  expect(await gateway.admin('DELETE', `/keys/${revoked.id}`)).toMatchObject({ status: 200 });
  await gateway.kill('SIGKILL');

  const next = await startGatewayApp(env, { data: gateway.data });
  expect((await next.admin('GET', '/spend')).rows).toMatchObject([{ calls: 1, usd: CALL_USD }]);
  expect({ kept: await ask(next, kept), revoked: await ask(next, revoked) }).toEqual({
    kept: 'served',
    revoked: 'invalid_api_key',
  });
  return { next, spent };
}

describe('the embedded database', () => {
  test('survives kills, is private, and serves one process at a time', SLOW, async () => {
    const env = await envWith();
    const data = scratchFile();
    const cutOff = launch(env, data);
    await vi.waitUntil(() => existsSync(join(data, 'database.draft/PG_VERSION')), { interval: 2, timeout: 60_000 });
    await cutOff.kill('SIGKILL');

    const first = await startGatewayApp(env, { data });
    expect(await refusalOf(env, data)).toContain(`Another gateway is using the data folder ${data}.`);
    const openToOthers = ['.', 'database', 'meters', 'spool'].filter((name) => statSync(join(data, name)).mode & 0o077);
    expect(openToOthers).toEqual([]);
    const { next, spent } = await expectToSurviveKill(first, env);
    expect(await ask(next, spent)).toBe('insufficient_quota');

    await next.kill('SIGTERM');
    expect(await next.exitCode()).toBe(0);
    const last = await startGatewayApp(env, { data });
    expect((await last.admin('GET', '/spend')).rows).toMatchObject([{ calls: 2 }]);

    // This is what a process in another container does, once this one has been silent for too long.
    rmSync(join(data, 'gateway.lock'), { recursive: true });
    expect(await last.exitCode()).toBe(1);
    expect(last.output()).toContain('Another process has taken over the data folder');
  });

  test('names a folder that cannot be written to, or whose database is damaged', SLOW, async () => {
    const env = await envWith();
    const file = scratchFile();
    writeFileSync(file, '');
    expect(await refusalOf(env, file)).toContain(`The data folder ${file} cannot be written to.`);

    const data = dirname(file);
    mkdirSync(join(data, 'database'));
    writeFileSync(join(data, 'database/PG_VERSION'), '9\n');
    expect(await refusalOf(env, data)).toContain(`The database in ${data} cannot be opened.`);
    expect(readdirSync(join(data, 'gateway.lock'))).toEqual([]);
  });

  test('is not used with REDIS_URL alone', async () => {
    const env = await envWith({ REDIS_URL: `redis://127.0.0.1:${await freePort()}` });
    expect(await refusalOf(env)).toContain('REDIS_URL is set, but DATABASE_URL is not.');
  });
});

describe.runIf(hasPostgres)('PostgreSQL', () => {
  test('keeps keys and revocations through a kill, and needs no data folder', SLOW, async () => {
    const env = await envWith({ DATABASE_URL: await newDatabase() });
    const data = scratchFile();
    writeFileSync(data, '');
    await expectToSurviveKill(await startGatewayApp(env, { data }), env);
  });

  test.each(hasRedis ? ['PostgreSQL', 'Redis'] : ['PostgreSQL'])(
    'two processes share a budget in %s',
    SLOW,
    async (kind) => {
      const REDIS_URL = kind === 'Redis' ? `redis://127.0.0.1:${(await ownServer()).port}` : undefined;
      const env = await envWith({ DATABASE_URL: await newDatabase(), REDIS_URL });
      const gateways = await Promise.all([startGatewayApp(env), startGatewayApp(env)]);
      const key = await gateways[0].issue({ usd: 2 * CALL_USD });
      for (const gateway of gateways) expect(await ask(gateway, key)).toBe('served');
      // Each of these waits for its own process's charges.
      for (const gateway of gateways) await fetch(`${gateway.url}/v1/usage`, { headers: { 'x-api-key': key.key } });
      for (const gateway of gateways) expect(await ask(gateway, key)).toBe('insufficient_quota');

      const { rows } = await poolOn(env.DATABASE_URL).query(`select to_regclass('tokenweir_accounts') as meters`);
      expect(rows[0].meters === null ? 'Redis' : 'PostgreSQL').toBe(kind);
      for (const gateway of gateways) await gateway.kill('SIGTERM');
      expect(await Promise.all(gateways.map(({ exitCode }) => exitCode()))).toEqual([0, 0]);
    },
  );

  test('keeps old ledger rows, unless there is a retention', SLOW, async () => {
    const env = await envWith({ DATABASE_URL: await newDatabase() });
    const db = poolOn(env.DATABASE_URL);
    const count = async () => Number((await db.query('select count(*) from tokenweir_calls')).rows[0].count);
    const first = await startGatewayApp(env);
    await first.admin('GET', '/spend');
    await db.query(fillLedger(3000));
    await db.query(
      `update tokenweir_calls set at = now() - interval '1 day' * case when input_tokens > 10 then 91 else 89 end`,
    );
    await (await startGatewayApp(env)).admin('GET', '/spend');
    expect(await count()).toBe(3000);

    const config = `${scratchFile()}.yaml`;
    writeFileSync(config, 'retention: 90d\n');
    const pruning = await startGatewayApp(env, { args: ['--config', config] });
    await pruning.printed(/"rows":2990,.*Deleted old ledger rows/);
    expect(await count()).toBe(10);
  });

  test('says why it cannot make its tables', async () => {
    const url = new URL(await newDatabase());
    url.searchParams.set('options', '-c default_transaction_read_only=on');
    const output = await refusalOf(await envWith({ DATABASE_URL: url.href }));
    expect(output).toContain("The gateway's tables could not be made: cannot execute CREATE TABLE in a read-only");
  });

  test('follows changes again after a connection has gone silent for good', SLOW, async () => {
    const env = await envWith({ DATABASE_URL: await newDatabase() });
    const relay = await startRelay(env.DATABASE_URL);
    const [direct, relayed] = await Promise.all([
      startGatewayApp(env),
      startGatewayApp({ ...env, DATABASE_URL: relay.url }),
    ]);
    const key = await relayed.issue();
    await relay.at(/from tokenweir_gateway_records/, () => {});
    await direct.admin('DELETE', `/keys/${key.id}`);
    await expect.poll(() => ask(relayed, key), { timeout: 10_000, interval: 250 }).toBe('invalid_api_key');
  });

  test.each([
    ['DATABASE_URL', `mysql://app:${PASSWORD}@127.0.0.1:PORT/app`, 'DATABASE_URL must be a URL such as'],
    ['DATABASE_URL', `postgres://127.0.0.1:PORT/${PASSWORD}@127.0.0.1:PORT/app`, 'must be percent-encoded'],
    ['DATABASE_URL', `postgres://app:${PASSWORD}@127.0.0.1:99999/app`, 'DATABASE_URL: Invalid URL'],
    ['DATABASE_URL', `postgres://app:${PASSWORD}@127.0.0.1:PORT/app`, 'DATABASE_URL: connect ECONNREFUSED'],
    ['REDIS_URL', `redis://:${PASSWORD}@127.0.0.1:PORT`, 'REDIS_URL: connect ECONNREFUSED'],
  ])('refuses %s=%s, and shows no password', SLOW, async (variable, url, message) => {
    const storage = { DATABASE_URL: await newDatabase(), [variable]: url.replaceAll('PORT', await freePort()) };
    const output = await refusalOf(await envWith(storage));
    expect(output).toContain(message);
    expect(output).not.toContain(PASSWORD);
  });
});
