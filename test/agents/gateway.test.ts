import { writeFileSync } from 'node:fs';
import { describe, expect, test, vi } from 'vitest';
import { runGateway, startGatewayApp } from '../support/gateway-app.js';
import { usePostgres } from '../support/postgres.js';
import { scratchFile } from '../support/stores.js';
import { agents, NOTE, runAgent } from './agents.js';
import { PRICES, startBillingProvider } from './provider.js';

const PROVIDER_KEY = 'sk-of-the-account';

/** A change holds in every process within this time. */
const SPREAD = { timeout: 5000 };

const postgres = usePostgres();

const layouts = [
  { name: 'on the embedded database', processes: 1, storage: async () => ({}) },
  {
    name: 'as two processes on PostgreSQL',
    processes: 2,
    storage: async () => ({ DATABASE_URL: await postgres.newUrl() }),
  },
];

async function cli({ url }, ...args) {
  const command = runGateway([...args, '--url', url, '--json']);
  let stdout = '';
  command.child.stdout.on('data', (data) => (stdout += data));
  expect(await command.exitCode(), command.output()).toBe(0);
  return JSON.parse(stdout);
}

/** `manager` is the process that the operator calls, and `server` the one that the agent calls. They may be the same. */
async function startFleet({ processes, storage }, provider) {
  const config = `${scratchFile()}.yaml`;
  writeFileSync(config, JSON.stringify({ prices: PRICES }));
  const env = {
    OPENAI_API_KEY: PROVIDER_KEY,
    OPENAI_BASE_URL: `${provider.url}/v1`,
    ANTHROPIC_API_KEY: PROVIDER_KEY,
    ANTHROPIC_BASE_URL: `${provider.url}/anthropic`,
    GEMINI_API_KEY: PROVIDER_KEY,
    GOOGLE_GEMINI_BASE_URL: `${provider.url}/google`,
    ...(await storage()),
  };
  async function startAll(folders) {
    const all = await Promise.all(folders.map((data) => startGatewayApp(env, { args: ['--config', config], data })));
    async function killAndRestart() {
      await Promise.all(all.map((each) => each.kill('SIGKILL')));
      return startAll(all.map(({ data }) => data));
    }
    return { manager: all[0], server: all.at(-1), killAndRestart };
  }
  return startAll(Array.from({ length: processes }));
}

describe.each(layouts)('the gateway $name', (layout) => {
  test.for(agents)('serves $name with an issued key until it is revoked', async (agent, { annotate }) => {
    const provider = await startBillingProvider();
    let fleet = await startFleet(layout, provider);
    const { id, key } = await cli(fleet.manager, 'keys', 'create', '--team', 'coding', '--usd', '100');
    fleet = await fleet.killAndRestart();

    const { exitCode, stdout, stderr } = await runAgent(agent, { url: fleet.server.url, key });
    expect({ exitCode, stdout }, stderr).toEqual({ exitCode: 0, stdout: expect.stringContaining(NOTE.text) });
    const calls = provider.calls.length;
    const usd = provider.bill.microUsd / 1e6;
    const charged = [{ key: id, calls, usd: expect.closeTo(usd, 9) }];
    await vi.waitFor(async () => {
      expect((await cli(fleet.manager, 'spend', '--by', 'key')).rows).toMatchObject(charged);
    }, SPREAD);
    expect(JSON.stringify(provider.calls)).not.toContain(key);

    const statusOfKey = async () =>
      (await fetch(`${fleet.server.url}/v1/usage`, { headers: { authorization: `Bearer ${key}` } })).status;
    await cli(fleet.manager, 'keys', 'revoke', id);
    await vi.waitFor(async () => expect(await statusOfKey()).toBe(401), SPREAD);
    fleet = await fleet.killAndRestart();

    const startedAt = Date.now();
    const refused = await runAgent(agent, { url: fleet.server.url, key });
    expect({
      calls: provider.calls.length,
      hasGivenUp: refused.exitCode > 0,
      output: refused.stdout + refused.stderr,
    }).toEqual({
      calls,
      hasGivenUp: true,
      output: expect.stringContaining('This API key has been revoked.'),
    });
    await annotate(`${calls} calls, $${usd}. It gave up a revoked key after ${Date.now() - startedAt} ms.`);
  });
});
