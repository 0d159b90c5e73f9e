import { setTimeout as sleep } from 'node:timers/promises';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import pg from 'pg';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startBillingProvider } from '../support/billing-provider.js';
import { chatChunk, chatEnd, chatRequest } from '../support/chat.js';
import { ADMIN_KEY, startGatewayApp } from '../support/gateway-app.js';
import { hasPostgres } from '../support/postgres.js';
import { newDatabase } from '../support/postgres-databases.js';
import { startRelay } from '../support/postgres-relay.js';
import { startProvider } from '../support/upstream.js';

const PROMPT = 'A private question from tenant-1';
const PROVIDER_KEY = 'sk-provider-0123456789abcdefghij';
/** Each call to gpt-4.1 costs this much. */
const CALL_USD = (100_000 * 2 + 100 * 8) / 1e6;

const vendorsAt = (url) => ({
  OPENAI_API_KEY: PROVIDER_KEY,
  OPENAI_BASE_URL: `${url}/v1`,
  ANTHROPIC_API_KEY: PROVIDER_KEY,
  ANTHROPIC_BASE_URL: `${url}/anthropic`,
  GEMINI_API_KEY: PROVIDER_KEY,
  GOOGLE_GEMINI_BASE_URL: `${url}/google`,
});

async function start(provider = undefined) {
  provider ??= await startBillingProvider({ usage: [100_000, 100] });
  const env = { ...vendorsAt(provider.url), DATABASE_URL: await newDatabase() };
  return { provider, env, gateway: await startGatewayApp(env) };
}

const get = (gateway, path, key) => fetch(gateway.url + path, { headers: { authorization: `Bearer ${key}` } });

/** Gives the status, and the code of any error. */
async function ask({ url }, key, model = 'gpt-4.1') {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: key, maxRetries: 0 });
  const request = { model, max_tokens: 100, messages: [{ role: 'user', content: PROMPT }] };
  return client.chat.completions.create(request).then(
    () => '200',
    ({ status, code }) => `${status} ${code}`,
  );
}

describe.runIf(hasPostgres)('the gateway', () => {
  test("serves each vendor's client with an issued key, charges its team, and keeps no secret or prompt", async () => {
    const { gateway, provider, env } = await start();
    const { url, admin } = gateway;
    const { key: apiKey, id, ...issued } = await gateway.issue({ team: ' Search', usd: 50 });
    expect(issued).toMatchObject({ status: 201, team: 'search', isTeamNew: true, hasBudget: true, state: 'active' });

    const messages = [{ role: 'user', content: PROMPT }];
    expect(await ask(gateway, apiKey)).toBe('200');
    const claude = new Anthropic({ baseURL: url, apiKey });
    await claude.messages.stream({ model: 'claude-sonnet-5', max_tokens: 100, messages }).finalMessage();
    const gemini = new GoogleGenAI({ apiKey, httpOptions: { baseUrl: url } });
    await gemini.models.generateContent({ model: 'gemini-2.5-flash', contents: PROMPT });
    const inQuery = await fetch(`${url}/v1beta/models/gemini-2.5-flash:generateContent?key=${apiKey}`, {
      method: 'POST',
      body: JSON.stringify({ contents: [{ parts: [{ text: PROMPT }] }] }),
    });
    expect(await inQuery.json()).toHaveProperty('candidates');

    const usage = await (await get(gateway, '/v1/usage', apiKey)).json();
    expect(usage).toMatchObject({ id, team: 'search', calls: 4, inputTokens: 400_000, outputTokens: 400 });
    expect(usage.limits).toMatchObject([{ limit: 'key-month', capacity: 50, used: expect.closeTo(usage.usd, 9) }]);
    expect(await admin('GET', '/spend?by=Team,key')).toMatchObject({
      rows: [{ team: 'search', key: id, calls: 4, usd: usage.usd }],
    });
    expect((await admin('GET', '/spend?month=2020-01')).rows).toEqual([]);

    const db = new pg.Pool({ connectionString: env.DATABASE_URL });
    onTestFinished(() => db.end());
    const dump = await db.query(`select database_to_xml(true, true, '')::text as text`);
    const metrics = await (await get(gateway, '/metrics', ADMIN_KEY)).text();
    const listing = JSON.stringify([await admin('GET', '/keys'), await admin('GET', '/changes')]);
    for (const text of [dump.rows[0].text, gateway.output(), metrics, listing]) {
      for (const secret of [apiKey, PROVIDER_KEY, ADMIN_KEY, PROMPT]) expect(text).not.toContain(secret);
    }
    expect(JSON.stringify(provider.calls.map(({ url, headers }) => [url, headers]))).not.toContain(apiKey);
    expect(metrics).toContain('tokenweir_spend_usd_total');
    const logs = gateway.output().match(/^{.*$/gm).map(JSON.parse);
    expect(logs).toContainEqual(expect.objectContaining({ level: 'info', status: 200, keyId: id, team: 'search' }));
  });

  test('takes each kind of key only where it belongs', async () => {
    const { gateway, provider } = await start();
    const { key } = await gateway.issue();
    const statusOf = async (path, headers = {}) => (await fetch(gateway.url + path, { headers })).status;
    const bearer = (token) => ({ authorization: `Bearer ${token}` });
    const basic = (password) => ({ authorization: `Basic ${btoa(`anyone:${password}`)}` });
    const ways = {
      nothing: {},
      'client bearer': bearer(key),
      'client basic': basic(key),
      'admin bearer': bearer(ADMIN_KEY),
      'admin basic': basic(ADMIN_KEY),
      'admin cookie': { cookie: `key=${ADMIN_KEY}` },
    };
    const opened = {};
    for (const path of [
      '/admin/keys',
      '/admin/openapi.json',
      '/metrics',
      '/dashboard',
      '/v1/usage',
      '/health',
      '/ready',
    ]) {
      opened[path] = [];
      for (const [way, headers] of Object.entries(ways))
        if ((await statusOf(path, headers)) === 200) opened[path].push(way);
    }
    expect(opened).toEqual({
      '/admin/keys': ['admin bearer'],
      '/admin/openapi.json': ['admin bearer'],
      '/metrics': ['admin bearer'],
      '/dashboard': ['admin basic'],
      '/v1/usage': ['client bearer'],
      '/health': Object.keys(ways),
      '/ready': Object.keys(ways),
    });
    expect(await statusOf('/dashboard/', basic(ADMIN_KEY))).toBe(200);
    // Claude Code would otherwise go on retrying a refused key.
    expect((await get(gateway, '/v1/usage', 'revoked')).headers.get('x-should-retry')).toBe('false');
    expect(await statusOf(`/admin/keys?key=${ADMIN_KEY}`)).toBe(401);
    for (const other of [ADMIN_KEY, PROVIDER_KEY, `${key}x`])
      expect(await ask(gateway, other)).toBe('401 invalid_api_key');
    expect(provider.calls).toEqual([]);
  });

  test("holds a key to its own terms and its team's, from the moment that they change", async () => {
    const { gateway } = await start();
    const { admin } = gateway;
    const [first, second] = [await gateway.issue(), await gateway.issue({ models: ['GPT-4.1*'], requests: 100 })];
    expect(first).toMatchObject({ isTeamNew: true, hasBudget: false });
    expect(await ask(gateway, second.key, 'claude-sonnet-5')).toBe('403 model_not_allowed');
    for (const { key } of [first, second]) expect(await ask(gateway, key)).toBe('200');

    // The new budget counts what the team has spent this month.
    await admin('PATCH', '/teams/SEARCH', { usd: 2 * CALL_USD });
    expect(await ask(gateway, first.key)).toBe('402 insufficient_quota');
    await admin('PATCH', '/teams/search', { usd: 10, per: 'Day', models: ['claude-*'] });
    expect(await ask(gateway, first.key)).toBe('403 model_not_allowed');
    expect(await admin('PATCH', '/teams/search', { models: null })).toEqual({
      status: 200,
      name: 'search',
      usd: 10,
      per: 'day',
      createdAt: expect.any(String),
    });
    expect((await (await get(gateway, '/v1/usage', first.key)).json()).limits).toMatchObject([
      { limit: 'team-day', used: expect.closeTo(2 * CALL_USD, 9) },
    ]);

    await admin('PATCH', `/keys/${first.id}`, { requests: 1, priority: 'low' });
    expect([await ask(gateway, first.key), await ask(gateway, first.key)]).toEqual(['200', '429 rate_limit_exceeded']);
    await admin('PATCH', `/keys/${second.id}`, { expires: '300ms' });
    await sleep(300);
    expect(await ask(gateway, second.key)).toBe('401 invalid_api_key');
    for (let round = 0; round < 2; round++) await admin('DELETE', `/keys/${first.id}`);
    expect((await admin('GET', '/keys?team=search')).keys).toMatchObject([{ state: 'revoked' }, { state: 'expired' }]);

    const { changes } = await admin('GET', '/changes');
    expect(changes.map(({ action }) => action).reverse()).toEqual([
      ...['team.create', 'key.create', 'key.create'],
      ...['team.update', 'team.update', 'team.update'],
      ...['key.update', 'key.update', 'key.revoke'],
    ]);
    expect(changes[2]).toMatchObject({ subject: first.id, details: { requests: 1 }, address: '127.0.0.1' });
  });

  test('names what is wrong with an admin request, and changes nothing', async () => {
    const { admin } = (await start()).gateway;
    const mistakes = [
      [{}, /team/],
      [{ team: '<b>' }, /team.*letters/],
      [{ team: 'a', usd: '50' }, /usd.*number/],
      [{ team: 'a', usd: -1 }, /usd/],
      [{ team: 'a', budget: 5 }, /budget/],
      [{ team: 'a', per: 'year' }, /per.*month/],
      [{ team: 'a', models: 'gpt-4.1' }, /models.*array/],
      [{ team: 'a', models: [' '] }, /models/],
      ...['90', '3M', '2020-01-01', 'soon', '-5d'].map((expires) => [{ team: 'a', expires }, /expires.*90d/]),
    ];
    for (const [body, message] of mistakes) {
      expect(await admin('POST', '/keys', body)).toMatchObject({
        status: 400,
        error: { code: 'invalid_request', message: expect.stringMatching(message) },
      });
    }
    expect(await admin('DELETE', '/keys/twk_pasted')).toMatchObject({ status: 404, error: { code: 'key_not_found' } });
    expect(await admin('GET', '/nothing')).toMatchObject({ status: 404, error: { code: 'not_found' } });
    expect((await admin('GET', '/changes')).changes).toEqual([]);

    const { paths } = await admin('GET', '/openapi.json');
    expect(Object.keys(paths).sort()).toEqual(
      ['changes', 'keys', 'keys/{id}', 'spend', 'teams', 'teams/{name}'].map((path) => `/admin/${path}`),
    );
  });

  test("lists the models that a key may use, to each vendor's client", async () => {
    const provider = await startProvider(({ url }) => {
      if (url.startsWith('/google'))
        return [200, { models: [{ name: 'models/gemini-2.5-flash' }, { name: 'models/aqa' }] }];
      const ids = url.startsWith('/anthropic')
        ? ['claude-sonnet-5', 'claude-opus-5']
        : ['gpt-4.1', 'gpt-4.1-mini', 'o3'];
      return [200, { data: ids.map((id) => ({ id })) }];
    });
    const { gateway } = await start(provider);
    const { url } = gateway;
    const { key: apiKey } = await gateway.issue({ models: ['gpt-4.1*', 'claude-sonnet-*', 'gemini-*'] });
    const idsOf = async (pages) => {
      const ids = [];
      for await (const { id, name } of await pages) ids.push(id ?? name);
      return ids;
    };
    const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey });
    expect({
      openai: await idsOf(openai.models.list()),
      again: await idsOf(openai.models.list()),
      anthropic: await idsOf(new Anthropic({ baseURL: url, apiKey }).models.list()),
      google: await idsOf(new GoogleGenAI({ apiKey, httpOptions: { baseUrl: url } }).models.list()),
    }).toEqual({
      openai: ['gpt-4.1', 'gpt-4.1-mini'],
      again: ['gpt-4.1', 'gpt-4.1-mini'],
      anthropic: ['claude-sonnet-5'],
      google: ['models/gemini-2.5-flash'],
    });
    expect(await openai.models.retrieve('gpt-4.1')).toMatchObject({ id: 'gpt-4.1' });
    await expect(openai.models.retrieve('o3')).rejects.toMatchObject({ status: 404 });
    expect(
      provider.calls.map(({ headers }) => headers.authorization ?? headers['x-api-key'] ?? headers['x-goog-api-key']),
    ).toEqual([`Bearer ${PROVIDER_KEY}`, PROVIDER_KEY, PROVIDER_KEY]);
  });

  test('a second process takes a new key at once, follows a revocation, and serves nobody while it is cut off', async () => {
    const { gateway: first, env } = await start();
    const relay = await startRelay(env.DATABASE_URL);
    const second = await startGatewayApp({ ...env, DATABASE_URL: relay.url });
    const [kept, revoked] = [await first.issue(), await first.issue()];
    expect(await ask(second, revoked.key)).toBe('200');
    await first.admin('DELETE', `/keys/${revoked.id}`);
    await expect.poll(() => ask(second, revoked.key), { timeout: 5000 }).toBe('401 invalid_api_key');

    relay.silent();
    await expect.poll(() => ask(second, kept.key), { timeout: 7000, interval: 250 }).toBe('503 keys_unavailable');
    expect((await fetch(`${second.url}/ready`)).status).toBe(503);
    relay.up();
    await expect.poll(() => ask(second, kept.key), { timeout: 10_000 }).toBe('200');
  });

  test('lets an open stream end on SIGTERM, and charges it', async () => {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const provider = await startProvider(async (_call, res) => {
      res.writeHead(200, { 'content-type': 'text/event-stream' }).write(chatChunk('Hel'));
      await released;
      return res.end(chatEnd(1000, 50));
    });
    const { gateway, env } = await start(provider);
    const { key } = await gateway.issue({ usd: 5 });
    const response = await fetch(`${gateway.url}/v1/chat/completions`, {
      method: 'POST',
      headers: { authorization: `Bearer ${key}` },
      body: JSON.stringify(chatRequest('hi', { model: 'gpt-4.1', stream: true })),
    });
    gateway.child.kill('SIGTERM');
    await gateway.printed(/Draining/);
    release();
    expect(await response.text()).toContain('[DONE]');
    expect(await gateway.exitCode()).toBe(0);

    const usage = await (await get(await startGatewayApp(env), '/v1/usage', key)).json();
    expect(usage).toMatchObject({ calls: 1, inputTokens: 1000, outputTokens: 50, limits: [{ used: usage.usd }] });
  });
});
