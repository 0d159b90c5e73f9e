import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { freePort } from '../../bench/support/redis-server.js';
import { startBillingProvider } from '../support/billing-provider.js';
import { chatRequest } from '../support/chat.js';
import { ADMIN_KEY, runGateway, startGatewayApp } from '../support/gateway-app.js';
import { hasPostgres } from '../support/postgres.js';
import { newDatabase } from '../support/postgres-databases.js';
import { send } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

/** Runs a command to its end. `args` is a list, or words with spaces between. */
async function run(args, env = {}) {
  const { child, exitCode } = runGateway(Array.isArray(args) ? args : args.split(' '), env);
  const [stdout, stderr] = await Promise.all([text(child.stdout), text(child.stderr)]);
  return { exitCode: await exitCode(), stdout, stderr };
}

/** A failure prints one line, and no stack. */
function expectFailure(result, message) {
  expect({ ...result, lines: result.stderr.trim().split('\n').length }).toEqual({
    exitCode: 1,
    stdout: '',
    stderr: expect.stringContaining(message),
    lines: 1,
  });
}

/** Each call to gpt-4.1 costs $0.2008. */
async function start() {
  const provider = await startBillingProvider({ usage: [100_000, 100] });
  const gateway = await startGatewayApp({
    OPENAI_API_KEY: 'sk-provider',
    OPENAI_BASE_URL: `${provider.url}/v1`,
    DATABASE_URL: await newDatabase(),
  });
  const cli = (args, env = {}) => run(args, { TOKENWEIR_URL: gateway.url, ...env });
  async function ask(key, model = 'gpt-4.1') {
    const request = chatRequest('A question from tenant-1', { model, max_tokens: 100 });
    const headers = { authorization: `Bearer ${key}` };
    return (await send(`${gateway.url}/v1/chat/completions`, request, { headers }).whole()).status;
  }
  return { ...gateway, cli, ask, json: async (words) => JSON.parse((await cli(`${words} --json`)).stdout) };
}

describe.runIf(hasPostgres)('with a running gateway', () => {
  test('a key is issued, listed, charged and revoked', async () => {
    const { cli, ask, json } = await start();
    const created = await cli('keys create --team Search --name indexer --json');
    const issued = JSON.parse(created.stdout);
    const { id, key } = issued;
    expect(issued).toEqual({ id: expect.stringMatching(/^k\w+$/), key: expect.stringMatching(/^twk_/) });
    expect(created.stderr).toMatch(/Made the team "search"\..*Neither it nor its team has a budget/s);
    expect(created.stderr).not.toContain(key);

    expect(await ask(key)).toBe(200);
    expect(await cli('spend --by Team,model')).toEqual({
      exitCode: 0,
      stdout: [
        'TEAM    MODEL    CALLS  INPUT TOKENS  OUTPUT TOKENS    COST',
        'search  gpt-4.1      1       100,000            100  $0.201\n',
      ].join('\n'),
      stderr: expect.stringMatching(/^Total for \d{4}-\d\d: \$0\.201\n$/),
    });
    expect(await json('spend --month 2020-01')).toEqual({ month: '2020-01', rows: [] });

    expect((await cli(`keys revoke ${id}`)).exitCode).toBe(0);
    expect(await ask(key)).toBe(401);
    expect((await cli('keys list')).stdout).toMatch(new RegExp(`^ID +TEAM.*\n${id}  search  indexer  revoked `));
    expect(await json('keys list --team other')).toEqual([]);
    expect((await cli('changes --top 2')).stdout).toMatch(/^ID .*\n.* key\.revoke .*\n.* key\.create .*indexer.*\n$/);
  });

  test("a key under its team's budget gets no warning, and only its secret goes to standard output", async () => {
    const { cli, ask, url } = await start();
    const team = await cli(['teams', 'set', 'Équipe 検索', '--usd', '200']);
    expect(team.stderr).toBe('Made the team "équipe 検索".\n');
    const args = ['keys', 'create', '--team', 'équipe 検索', '--url', `${url}/v1/`];
    const { stdout, stderr } = await cli(args, { TOKENWEIR_URL: undefined });
    expect(stderr).not.toMatch(/Made the team|budget/);
    expect(stdout).toMatch(/^twk_\S+\n$/);
    expect(await ask(stdout.trim())).toBe(200);
    expect((await cli('teams list')).stdout).toBe('TEAM         TERMS\néquipe 検索  $200.00 a month\n');
  });

  test('terms are set as people type them, and removed', async () => {
    const { cli, issue, json } = await start();
    const { id, createdAt } = await issue();
    const terms = '--usd $1,500.50 --per Week --requests 1,000 --tokens 1.1M --concurrency 4 --priority HIGH';
    const more = '--models gpt-4.1*, o3 --models o4-mini --expires 2999-01-31 --name indexer';
    const bare = { id, team: 'search', state: 'active', createdAt };
    expect(await json(`keys set ${id} ${terms} ${more}`)).toEqual({
      ...bare,
      usd: 1500.5,
      per: 'week',
      requests: 1000,
      tokens: 1_100_000,
      concurrency: 4,
      priority: 'high',
      models: ['gpt-4.1*', 'o3', 'o4-mini'],
      expiresAt: '2999-01-31T00:00:00.000Z',
      name: 'indexer',
    });
    expect((await cli('keys list')).stdout).toContain(
      '$1,500.50 a week; 1,000 requests a minute; 1,100,000 tokens a minute; 4 at once; high priority; only gpt-4.1*, o3, o4-mini',
    );
    const all = 'USD,per,requests,tokens,concurrency,priority,models,expires,name';
    expect(await json(`keys set ${id} --unset ${all}`)).toEqual(bare);

    await cli('teams set search --usd 0 --requests 5');
    expect(await json('teams set search --unset requests')).toEqual({
      name: 'search',
      usd: 0,
      createdAt: expect.any(String),
    });
  });

  test("the API's refusals name the option, and change nothing", async () => {
    const { cli, admin } = await start();
    const refusals = {
      'keys create --team a --per year': '--per: Invalid option: expected one of "month"|"week"|"day"',
      'keys create --team a --expires 90': '--expires: Expected a duration such as 90d',
      'keys create --team a --requests 0': '--requests: Too small',
      'keys revoke k123': 'There is no key with that id.',
      'teams set a/b': "The team's name: Expected up to 64 letters",
      'spend --month January': '--month: Expected a month such as 2027-01',
    };
    await Promise.all(Object.entries(refusals).map(async ([args, message]) => expectFailure(await cli(args), message)));
    expectFailure(await cli('keys list', { TOKENWEIR_ADMIN_KEY: 'x'.repeat(32) }), 'is not the admin key');
    expect((await admin('GET', '/changes')).changes).toEqual([]);
  });
});

test.each([
  ['keys create --usd 5', "required option '--team"],
  ['keys create --team a --usd 1,5', 'Expected US dollars'],
  ['keys create --team a --usd 0,500', 'Expected US dollars'],
  ['keys create --team a --tokens 1.5', 'Expected a whole number'],
  ['keys create --team a --models ,', 'It is empty.'],
  ['keys set k1', 'Give a term to change'],
  ['keys set k1 --usd 5 --unset usd', 'Give either --usd or --unset usd.'],
  ['teams set a --unset budget', 'Expected usd, per,'],
  ['keys list --url localhost:8080', 'Expected a URL that starts with http'],
  ['serve --port 80800', 'Expected a port'],
  ['serve --host=', 'It is empty.'],
])('%s is refused', async (args, message) => {
  const { url, calls } = await startProvider();
  expectFailure(await run(args, { TOKENWEIR_URL: url }), message);
  expect(calls).toEqual([]);
});

test.each(['serve --port 0', 'keys list'])('%s asks for the admin key', async (args) => {
  const { url } = await startProvider();
  expectFailure(await run(args, { TOKENWEIR_URL: url, TOKENWEIR_ADMIN_KEY: undefined }), 'TOKENWEIR_ADMIN_KEY');
});

test('a redirect is not followed', async () => {
  const elsewhere = await startProvider();
  const { url, calls } = await startProvider(() => [307, {}, { location: `${elsewhere.url}/admin/keys` }]);
  expectFailure(await run(`keys list --url ${url}/llm`), `redirects to ${elsewhere.url}`);
  expect(calls).toMatchObject([{ url: '/llm/admin/keys', headers: { authorization: `Bearer ${ADMIN_KEY}` } }]);
  expect(elsewhere.calls).toEqual([]);
});

test('a URL with no gateway is named', async () => {
  const closed = `http://127.0.0.1:${await freePort()}`;
  expectFailure(await run(`keys list --url ${closed}`), `No answer from ${closed} (connect ECONNREFUSED`);
  const { url } = await startProvider((_call, res) => res.end('<h1>Welcome</h1>'));
  expectFailure(await run(`keys list --url ${url}`), `${url} answered 200, but not as the gateway does.`);
});

test("control characters in a model's name do not reach the terminal", async () => {
  const row = { model: 'a\u001b[2J\nb', calls: 1, inputTokens: 1, outputTokens: 1, usd: 0.0000123 };
  const { url } = await startProvider(() => [200, { month: '2027-01', rows: [row] }]);
  expect((await run(`spend --by model --url ${url}`)).stdout).toMatch(/\na\ufffd\[2J\ufffdb .* \$0\.0000123\n$/);
});
