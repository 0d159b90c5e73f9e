import http from 'node:http';
import express from 'express';
import { memoryStore } from 'tokenweir';
import { keys, rateLimit } from 'tokenweir/express';
import { createUpstream } from 'tokenweir/upstream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { host, until } from '../support/serve.js';
import { agents, NOTE, runAgent } from './agents.js';
import { PRICES, startBillingProvider } from './provider.js';

const KEY = 'sk-of-the-caller';
const keyOf = keys.apiKey();
const caller = { key: keyOf({ headers: { authorization: `Bearer ${KEY}` }, originalUrl: '/' }) };

/** A gateway with one limit, before a provider of its own. `requests` are all that the agent sent to it. */
async function startGateway(amounts) {
  const provider = await startBillingProvider();
  const upstream = createUpstream({
    targets: [{ name: 'stand-in', baseURL: provider.url, apiKey: 'sk-of-the-account' }],
  });
  const limits = [{ name: 'team', per: 'month', ...amounts }];
  const limit = rateLimit({ key: keyOf, limits, prices: PRICES, store: memoryStore() });
  const { limiter } = limit;
  onTestFinished(() => limiter.close());
  onTestFinished(() => upstream.close());
  const server = http.createServer(express().use(limit, upstream.proxy()));
  const requests = [];
  server.on('request', (request) => requests.push(request));
  return { url: await host(server), key: KEY, provider, limiter, requests };
}

const namesOfHeaders = (requests) => new Set(requests.flatMap(({ headers }) => Object.keys(headers)));

/** Says which of the agent's headers reached the provider with the agent's own value. */
function describeHeaders({ requests, provider }) {
  const sent = requests.filter(({ method }) => method === 'POST');
  const hasArrived = (name) =>
    sent.some(({ headers }) => name in headers && provider.calls.some((call) => call.headers[name] === headers[name]));
  // These are about one connection, and may be alike by chance.
  const names = [...namesOfHeaders(sent)].filter((name) => !/^(host|connection|content-length)$/.test(name)).sort();
  const [arrived, withheld] = [names.filter(hasArrived), names.filter((name) => !hasArrived(name))];
  return `Arrived: ${arrived.join(', ')}\nWithheld: ${withheld.join(', ')}`;
}

async function expectRefusal(agent, gateway, message) {
  const { exitCode, stdout, stderr } = await runAgent(agent, gateway);
  expect(gateway.provider.calls).toEqual([]);
  // An agent's last two lines are its verdict. Those before may be a dump of the response.
  const verdict = (stdout || stderr).trim().split('\n').slice(-2).join('\n');
  expect({ verdict, hasGivenUp: exitCode > 0 }).toEqual({
    verdict: expect.stringMatching(message),
    hasGivenUp: true,
  });
}

describe.each(agents)('$name', (agent) => {
  test('completes a turn with a tool call, and is charged what the provider bills', async ({ annotate }) => {
    const gateway = await startGateway({ tokens: 10_000_000, usd: 100, models: Object.keys(PRICES) });
    const { limiter, provider } = gateway;
    const { exitCode, stdout, stderr } = await runAgent(agent, gateway);
    expect({ exitCode, stdout }, stderr).toEqual({ exitCode: 0, stdout: expect.stringContaining(NOTE.text) });

    await until(() => limiter.stats().active === 0);
    const meters = await limiter.remaining(caller);
    expect(Object.fromEntries(meters.map(({ unit, used, held }) => [unit, { used, held }]))).toEqual({
      tokens: { used: provider.bill.tokens, held: 0 },
      usd: { used: provider.bill.microUsd / 1e6, held: 0 },
    });
    expect(JSON.stringify(provider.calls)).not.toContain(KEY);
    await annotate(`${provider.calls.length} calls, ${provider.bill.tokens} tokens, $${provider.bill.microUsd / 1e6}`);
    await annotate(describeHeaders(gateway));
  });

  test('shows our message when the budget is spent', async () => {
    const gateway = await startGateway({ usd: 100 });
    await gateway.limiter.adjust(caller, { usd: 100 });
    await expectRefusal(agent, gateway, /Budget "team" has too little left for this request\./);
  });

  test("shows our message when the month's tokens are spent", async () => {
    const gateway = await startGateway({ tokens: 10_000_000 });
    await gateway.limiter.adjust(caller, { tokens: 10_000_000 });
    await expectRefusal(agent, gateway, /"team"/);
  });

  test('shows our message when its model is not allowed', async () => {
    const gateway = await startGateway({ usd: 100, models: 'gpt-4.1' });
    await expectRefusal(agent, gateway, /is not allowed\. Limit "team" allows only gpt-4\.1\./);
  });

  test('shows our message when a call is too dear for the whole budget', async () => {
    const gateway = await startGateway({ usd: 0.0001 });
    await expectRefusal(agent, gateway, /This request needs [\d.]+ USD, but limit "team" allows 0\.0001\./);
  });

  test('shows our message when a call is too large for a limit on tokens', async () => {
    const gateway = await startGateway({ tokens: 100, per: '1m' });
    await expectRefusal(agent, gateway, /This request needs \d+ tokens, but limit "team" allows 100\./);
  });
});
