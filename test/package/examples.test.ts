import { randomUUID } from 'node:crypto';
import http from 'node:http';
import { expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { startExample, startNode, warningsOf } from '../support/processes.js';
import { hasRedis, shared } from '../support/redis.js';
import { host, send } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';

const urlOf = async (example) => (await example.printed(/Listening on (\S+)/))[1];

test.each([
  ['express', '/v1/chat/completions', chatRequest()],
  ['koa', '/v1/chat/completions', chatRequest()],
  ['fastify', '/ask', { question: 'Why?' }],
])('the %s example answers under its limit', async (name, path, body) => {
  const { headers, bytes } = await send((await urlOf(startExample(name))) + path, body).whole();
  expect([headers['x-ratelimit-limit-tokens'], String(bytes)]).toEqual(['40000', expect.stringContaining('weir')]);
});

test('the Hono example streams a chat, and charges its usage', async () => {
  const example = startExample('hono');
  const messages = [{ id: '1', role: 'user', parts: [{ type: 'text', text: 'Why?' }] }];
  const { headers, bytes } = await send(`${await urlOf(example)}/api/chat`, { messages }).whole();
  expect([headers['x-ratelimit-limit-tokens'], String(bytes)]).toEqual([
    '40000',
    expect.stringContaining('text-delta'),
  ]);
  await example.printed(/Charged \$0\.0\d+ \(reported\)/);
  expect(warningsOf(example)).toEqual([]);
});

test('the demo contains a noisy tenant, and its curl line works', async () => {
  const demo = startExample('demo');
  const [, url, body] = await demo.printed(/curl -i (\S+) .* -d '(.*)'/);
  expect(demo.output()).toMatch(/noisy\D+[1-9]\d*\D+[1-9]\d*\D+[1-9]/);
  expect(demo.output()).toMatch(/quiet\D+3\D+0\D+0\D/);
  expect(demo.output()).toContain('provider refused 0 calls');
  expect((await fetch(new URL('/dashboard', url))).status).toBe(200);
  expect((await send(url, body).whole()).status).toBe(200);
});

test('the demo fronts the provider that the environment names, and sends it nothing unasked', async () => {
  const seen = [];
  const provider = http.createServer((req, res) => {
    seen.push([req.url, req.headers.authorization]);
    res.setHeader('content-type', 'application/json').end(JSON.stringify(chatReply(1, 2)));
  });
  const demo = startExample('demo', { PROVIDER_BASE_URL: `${await host(provider)}/v1`, PROVIDER_API_KEY: 'sk-real-1' });
  const { json } = await send(`${await urlOf(demo)}/v1/chat/completions`, chatRequest()).whole();
  expect([json(), seen]).toEqual([chatReply(1, 2), [['/v1/chat/completions', 'Bearer sk-real-1']]]);
});

test('the plans example gives each tenant its budget', async () => {
  const url = await urlOf(startExample('plans', { STATE_FILE: scratchFile() }));
  const as = (key) => ({ headers: { authorization: `Bearer ${key}` } });
  const ask = async (key, max_tokens) =>
    (await send(`${url}/v1/chat/completions`, chatRequest('hi', { max_tokens }), as(key)).whole()).status;
  expect([
    await ask('demo-free', 100),
    await ask('demo-free', 30_000),
    await ask('demo-pro', 30_000),
    await ask('other', 1),
  ]).toEqual([200, 200, 200, 401]);
  const askO3 = async (key) =>
    (await send(`${url}/v1/chat/completions`, chatRequest('hi', { model: 'o3' }), as(key)).whole()).status;
  expect({ free: await askO3('demo-free'), pro: await askO3('demo-pro') }).toEqual({ free: 403, pro: 200 });
  const { json } = await send(`${url}/usage`, undefined, { method: 'GET', ...as('demo-free') }).whole();
  expect(json().find(({ unit }) => unit === 'usd')).toMatchObject({
    capacity: 0.1,
    remaining: expect.closeTo(0.0998, 3),
  });
});

test.runIf(hasRedis)('the workers example holds its workers to one limit', async () => {
  const env = { REDIS_URL: `redis://127.0.0.1:${shared.port}`, PREFIX: randomUUID() };
  const url = `${await urlOf(startExample('workers', env))}/v1/chat/completions`;
  // A new connection each time, which the cluster gives to its workers in turn.
  const responses = [];
  while (responses.length < 30)
    responses.push(await send(url, chatRequest(), { headers: { connection: 'close' } }).whole());
  const workers = responses.filter(({ status }) => status === 200).map(({ json }) => json().worker);
  expect([workers.length, new Set(workers).size > 1]).toEqual([10, true]);
});

test.each([
  ['routing', /Routed by task: +\$0\.\d+ \([5-9]\d% less\)/],
  ['batch', /60\/60\n60 of 60 succeeded/],
])('the %s example runs to its end', async (name, output) => {
  const example = startExample(name);
  expect([await example.exitCode(), example.output()]).toEqual([0, expect.stringMatching(output)]);
});

test("the example of an app's own tests passes", async () => {
  const run = startNode(['--import', 'tsx', '--test', '--test-reporter=tap', 'examples/testing/limits.test.ts']);
  expect({ exitCode: await run.exitCode(), warnings: warningsOf(run) }).toEqual({ exitCode: 0, warnings: [] });
  expect(run.output()).toContain('# pass 4');
});
