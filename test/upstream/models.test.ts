import http from 'node:http';
import express from 'express';
import { memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { refusalOf } from 'tokenweir/upstream';
import { describe, expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { clients } from '../support/clients.js';
import { frameworks } from '../support/frameworks.js';
import { gateways, startGateway } from '../support/gateway.js';
import { chat, instrumented, post } from '../support/instrument.js';
import { collect, setUp } from '../support/limiter.js';
import { host, serve } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const modelsSentTo = ({ calls }) => calls.map(({ body }) => body.model);
const failing = (...models) => startProvider(({ body }) => (models.includes(body.model) ? [404, {}] : undefined));

/** An upstream, and a lease that named no model, under `limit`. */
async function setUpLease(provider, limit, options = {}) {
  const { upstream, clock, ask } = setUpUpstream([provider], options);
  const { limiter } = setUp([{ name: 'plan', ...limit }], { clock, store: memoryStore() });
  const refusals = collect(limiter, 'refuse');
  const lease = await limiter.acquire({ key: 'acme', estimate: false });
  const fetch = upstream.fetchFor(lease);
  return { limiter, lease, refusals, fetch, ask: (model, rest = {}) => ask({ model, ...rest }, {}, fetch) };
}

describe('upstream.fetch', () => {
  test.each(clients)("refuses $name's client before anything is sent", async ({ connect }) => {
    const provider = await startProvider();
    const { fetch, refusals } = await setUpLease(provider, { models: 'o3' });
    const error = await connect(provider.url, fetch)
      .whole()
      .catch((error) => error);
    expect(refusalOf(error)).toMatchObject({ status: 403, code: 'model_not_allowed', limit: 'plan' });
    expect({ sent: provider.calls.length, refusals: refusals.length }).toEqual({ sent: 0, refusals: 1 });
  });

  test('checks fallbacks, calls that are not routed, and calls after the lease has ended', async () => {
    const provider = await startProvider();
    const { ask, fetch, lease } = await setUpLease(provider, { models: 'gpt-4.1' });
    const draw = (model) =>
      fetch(`${provider.url}/v1/images/generations`, {
        method: 'POST',
        body: JSON.stringify({ model, prompt: 'A cat' }),
      });
    const statuses = {
      fallback: (await ask('gpt-4.1', { models: ['o3'] })).status,
      image: (await draw('gpt-image-1')).status,
      defaultImage: (await draw(undefined)).status,
      listing: (await fetch(`${provider.url}/v1/models`)).status,
    };
    lease.settle();
    expect({ ...statuses, late: (await ask('o3')).status, lateAllowed: (await ask('gpt-4.1')).status }).toEqual({
      fallback: 403,
      image: 403,
      defaultImage: 403,
      listing: 200,
      late: 403,
      lateAllowed: 200,
    });
  });

  test('failover skips what is forbidden, and counts no refusal', async () => {
    const provider = await failing('gpt-4.1');
    const routes = { 'gpt-4.1': ['gpt-4.1', 'o3', 'gpt-4.1-mini'] };
    const { ask, refusals } = await setUpLease(provider, { models: 'gpt-4.1*' }, { routes });
    const { status } = await ask('gpt-4.1');
    expect({ status, sent: modelsSentTo(provider), refusals }).toEqual({
      status: 200,
      sent: ['gpt-4.1', 'gpt-4.1-mini'],
      refusals: [],
    });
  });

  test("with only forbidden models left, the caller gets the provider's failure", async () => {
    const provider = await failing('gpt-4.1');
    const { ask, refusals } = await setUpLease(
      provider,
      { models: 'gpt-4.1' },
      { routes: { chat: ['gpt-4.1', 'o3'] } },
    );
    const { status } = await ask('chat');
    expect({ status, sent: modelsSentTo(provider), refusals }).toEqual({
      status: 404,
      sent: ['gpt-4.1'],
      refusals: [],
    });
  });

  test.each([
    ['a forbidden model with an allowed fallback', { o3: ['o3', 'gpt-4.1'] }, 'o3', 'The model "o3"'],
    ['an allowed name for a forbidden model', { 'gpt-4.1': ['o3', 'o4-mini'] }, 'gpt-4.1', 'The model "o3"'],
    ['a route of forbidden models', { deep: ['o3', 'o4-mini'] }, 'deep', 'No model of the route "deep"'],
  ])('refuses %s, once', async (_name, routes, model, problem) => {
    const provider = await startProvider();
    const { ask, refusals } = await setUpLease(provider, { models: 'gpt-4.1' }, { routes });
    const { error } = await (await ask(model)).json();
    expect({ message: error.message, sent: provider.calls.length, refusals: refusals.length }).toEqual({
      message: expect.stringContaining(problem),
      sent: 0,
      refusals: 1,
    });
  });

  test.each([
    ['goes to an allowed model', ['gpt-4.1', 'gpt-4.1-nano'], 200, ['gpt-4.1-nano']],
    ['is left out if its model is forbidden', ['gpt-4.1'], 200, ['gpt-4.1']],
    ['does not serve a call to a forbidden model', ['gpt-4.1-nano'], 403, []],
  ])('downgrade %s', async (_name, models, status, sent) => {
    const provider = await startProvider();
    const downgrade = { at: 0.5, to: 'gpt-4.1-nano' };
    const { ask, limiter } = await setUpLease(provider, { usd: 10, per: 'month', models }, { downgrade });
    await limiter.adjust({ key: 'acme' }, { usd: 6 });
    expect({ status: (await ask('gpt-4.1')).status, sent: modelsSentTo(provider) }).toEqual({ status, sent });
  });

  test("a handler may pass a client's route name on", async () => {
    const provider = await startProvider();
    const { upstream, ask } = setUpUpstream([provider], { routes: { chat: ['o3', 'gpt-4.1'] } });
    const handler = async ({ lease, body }) => ({ body: await (await ask(body, {}, upstream.fetchFor(lease))).json() });
    const app = await serve(frameworks[1], { limits: [{ models: 'gpt-4.1' }] }, { handler });
    const { status } = await app.post(chatRequest('hi', { model: 'chat' }));
    expect({ status, sent: modelsSentTo(provider) }).toEqual({ status: 200, sent: ['gpt-4.1'] });
  });

  test("a target's limit that is chosen by a label raises no warning for other calls", async () => {
    const target = { limits: [{ when: { team: 'search' }, requests: 5 }] };
    const { upstream, ask } = setUpUpstream([await startProvider()], { target });
    const warnings = collect(upstream.limiter, 'warning');
    expect({ status: (await ask()).status, warnings }).toEqual({ status: 200, warnings: [] });
  });
});

describe('the proxy', () => {
  const routes = { chat: ['o1-pro', 'gpt-4.1'], deep: ['o1-pro', 'o3'] };

  test.each(gateways)('$name serves a route with its allowed models alone', async (gateway) => {
    const provider = await startProvider();
    // The forbidden first model would not fit this budget.
    const limits = [{ name: 'plan', usd: 0.01, per: 'month', models: 'gpt-4.1' }];
    const app = await startGateway(gateway, [provider], { limits, routes });
    const statusOf = async (model) => (await app.post(chatRequest('hi', { model, max_tokens: 500 }))).status;
    expect({ chat: await statusOf('chat'), deep: await statusOf('deep'), o3: await statusOf('o3') }).toEqual({
      chat: 200,
      deep: 403,
      o3: 403,
    });
    expect(provider.calls).toMatchObject([{ body: { model: 'gpt-4.1', max_tokens: 500 } }]);
  });

  test.each([undefined, false])(
    "a route's name in the list stands for its models, with estimate: %s",
    async (estimate) => {
      const provider = await failing('o1-pro');
      const app = await startGateway(gateways[0], [provider], {
        limits: [{ models: 'chat' }],
        routes,
        options: { estimate },
      });
      const { status } = await app.post(chatRequest('hi', { model: 'chat' }));
      const listed = ['chat', 'gpt-4.1', 'o3'].filter((model) => app.limiter.allows({ model }));
      expect({ status, sent: modelsSentTo(provider), listed }).toEqual({
        status: 200,
        sent: ['o1-pro', 'gpt-4.1'],
        listed: ['chat', 'gpt-4.1'],
      });
    },
  );

  test("a later middleware's list chooses among a route's models", async () => {
    const provider = await startProvider();
    const { upstream } = setUpUpstream([provider], { routes });
    const limit = rateLimit({ limits: [{ tokens: 10_000 }] });
    const app = express().use(limit, limit.route({ limits: [{ models: 'gpt-4.1' }] }), upstream.proxy());
    const { status } = await chat({ url: await host(http.createServer(app)) }, { model: 'chat' });
    expect({ status, sent: modelsSentTo(provider) }).toEqual({ status: 200, sent: ['gpt-4.1'] });
  });

  test.each([
    ["a model other than the estimate's", '/v1/chat/completions', chatRequest('hi', { model: 'o3' })],
    ["the provider's default model", '/v1/responses', { input: 'hi' }],
  ])('does not forward %s', async (_name, path, body) => {
    const provider = await startProvider();
    const options = { estimate: { model: 'gpt-4.1' } };
    const app = await startGateway(gateways[0], [provider], { limits: [{ models: 'gpt-4.1' }], options });
    const { status, json } = await app.post(body, { path });
    expect({ status, code: json().error.code, sent: provider.calls.length }).toEqual({
      status: 403,
      code: 'model_not_allowed',
      sent: 0,
    });
  });
});

describe('instrument()', () => {
  test('checks each call of a job, and paid work that has no price', async () => {
    instrumented();
    const provider = await startProvider();
    const { limiter } = setUp([{ models: 'gpt-4.1' }]);
    const statuses = await limiter.run({ key: 'acme' }, async () => ({
      allowed: (await chat(provider)).status,
      other: (await chat(provider, { model: 'o3' })).status,
      fallback: (await chat(provider, { models: ['o3'] })).status,
      tuning: (await post(`${provider.url}/v1/fine_tuning/jobs`, { model: 'o4-mini' })).status,
    }));
    expect({ ...statuses, sent: modelsSentTo(provider) }).toEqual({
      allowed: 200,
      other: 403,
      fallback: 403,
      tuning: 403,
      sent: ['gpt-4.1'],
    });
  });

  test('a handler that fails on the refusal answers 403, under a limit on requests alone', async () => {
    instrumented();
    const provider = await startProvider();
    const handler = async () => ({ status: (await chat(provider, { model: 'o3' })).ok ? 200 : 500, body: {} });
    const app = await serve(frameworks[1], { limits: [{ requests: 5, models: 'gpt-4.1' }] }, { handler });
    const { status, headers } = await app.post({}, { path: '/ask' });
    expect({ status, retryAfter: headers['retry-after'], sent: provider.calls.length }).toEqual({
      status: 403,
      retryAfter: undefined,
      sent: 0,
    });
  });
});
