import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { prices, startBillingProvider } from '../support/billing-provider.js';
import { setUpLedger, spooled } from '../support/ledger.js';
import { hasPostgres, poolOn, usePostgres } from '../support/postgres.js';
import { root, startNode } from '../support/processes.js';
import { hasRedis, shared, sharedClients } from '../support/redis.js';
import { until } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';

function scratchFolder() {
  const folder = scratchFile();
  mkdirSync(folder);
  return folder;
}

describe.runIf(hasPostgres)('on PostgreSQL', () => {
  const postgres = usePostgres();
  const rowsIn = async (url) => (await poolOn(url).query('select from tokenweir_calls')).rowCount;

  async function runScript(cwd, args, env = {}) {
    const script = startNode([`${root}test/fixtures/ledger-script.js`, ...args], { cwd, env });
    return { code: await script.exitCode(), output: script.output() };
  }

  test('a script that never calls close() ends by itself, with its rows written', async () => {
    const [url, cwd] = [await postgres.newUrl(), scratchFolder()];
    expect(await runScript(cwd, [url])).toEqual({ code: 0, output: '' });
    expect([await rowsIn(url), spooled(cwd)]).toEqual([3, []]);
  });

  test('however a script ends in an outage, its next run on the same database sends the rows', async () => {
    const [url, otherUrl, cwd] = [await postgres.newUrl(), await postgres.newUrl(), scratchFolder()];
    await postgres.crash();
    const runs = await Promise.all(['return', 'exit', 'throw'].map((ending) => runScript(cwd, [url, ending])));
    expect([runs.map(({ code }) => code), new Set(spooled(cwd)).size]).toEqual([[0, 0, 1], 9]);
    await postgres.start();
    await runScript(cwd, [otherUrl]);
    await runScript(cwd, [url]);
    expect([await rowsIn(otherUrl), await rowsIn(url), spooled(cwd)]).toEqual([3, 12, []]);
  });

  test('the spool goes to the temporary directory if the working directory cannot have it', async () => {
    const [url, cwd, TMPDIR] = [await postgres.newUrl(), scratchFolder(), scratchFolder()];
    writeFileSync(join(cwd, '.tokenweir'), '');
    await runScript(cwd, [url, 'exit'], { TMPDIR });
    expect((await runScript(cwd, [url], { TMPDIR })).output).toContain('[ledger_spool_failed]');
    expect(await rowsIn(url)).toBe(6);
  });

  test('rows that are lost at exit are reported', async () => {
    const { output } = await runScript(scratchFolder(), [await postgres.newUrl(), 'exit', '{"spool":false}']);
    expect(output).toContain('the ledger lost 3 of its rows when the process exited');
  });

  test('a server that accepts connections and never answers does not keep a script alive', async () => {
    const server = createServer((socket) => socket.resume()).listen(0, '127.0.0.1');
    onTestFinished(() => void server.close());
    await once(server, 'listening');
    const cwd = scratchFolder();
    const { code } = await runScript(cwd, [`postgres://postgres@127.0.0.1:${server.address().port}/app`], {
      HURRY: '20',
    });
    expect([code, spooled(cwd).length]).toEqual([0, 3]);
  });

  test.runIf(hasRedis)('over four processes and a crash of the database, ledger, meters and bill agree', async () => {
    const provider = await startBillingProvider();
    const [connectionString, cwd, prefix] = [await postgres.newUrl(), scratchFolder(), randomUUID()];
    const limits = [{ name: 'spend', usd: 0.05, per: '30d' }];
    const settings = { redisPort: shared.port, prefix, connectionString, providerUrl: provider.url, limits, prices };
    const starting = Array.from({ length: 4 }, async () => {
      const child = fork(`${root}test/fixtures/ledger-worker.js`, [JSON.stringify(settings)], { cwd, execArgv: [] });
      onTestFinished(() => void child.kill('SIGKILL'));
      await once(child, 'message');
      return async (...command) => child.send(command) && (await once(child, 'message'))[0];
    });
    const workers = await Promise.all(starting);
    const tell = (some, ...command) => Promise.all(some.map((run) => run(...command)));
    const tenants = ['tenant-0', 'tenant-1', 'tenant-2'];
    const { book } = setUpLedger(poolOn(connectionString));

    await tell(workers, 'call', tenants, 5);
    await until(async () => (await book.query())[0].calls > 0);
    const crash = until(() => provider.calls.length > 100).then(postgres.crash);
    await Promise.all([tell(workers, 'call', tenants, 10), crash]);
    await tell(workers, 'call', tenants, 5);
    // This one never comes back, so the others must send its rows.
    const [gone, ...others] = workers;
    expect(await gone('close')).toEqual(['ledger_unavailable']);
    expect(spooled(cwd).length).toBeGreaterThanOrEqual(15);
    const [refusals] = await Promise.all([tell(others, 'call', tenants, 25), postgres.start()]);
    await tell(others, 'close');

    const limiter = createLimiter({ limits, store: redisStore(sharedClients.ioredis(), { prefix, timeout: '10s' }) });
    onTestFinished(() => limiter.close());
    const rows = await book.query({ by: 'key' });
    for (const [index, key] of tenants.entries()) {
      const { input, output, micros } = provider.bills[key];
      const exactUsd = String(micros / 1e6);
      expect(rows[index]).toMatchObject({ key, inputTokens: input, outputTokens: output, exactUsd });
      expect(await limiter.remaining({ key })).toMatchObject([{ used: micros / 1e6, held: 0 }]);
    }
    expect(await book.query()).toMatchObject([{ calls: provider.calls.length }]);
    expect([refusals.some((count) => count > 0), spooled(cwd)]).toEqual([true, []]);
  });
});
