import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest, words } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { budgetOf, chat, instrumented } from '../support/instrument.js';
import { leftOf, track } from '../support/limiter.js';
import { latch, serve, until } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

const key = 'tenant-0';
const path = '/v1/chat/completions';

/** Each gives the options of the middleware, and the rest of the app. */
const ways = {
  'for the app': [{ estimate: false }, {}],
  'as a function': [{ estimate: ({ originalUrl }) => (originalUrl === path ? false : undefined) }, {}],
  'on a route': [{}, { appWide: false, routes: { [path]: { estimate: false } } }],
};

describe.each(policyFrameworks)('$name', (framework) => {
  describe.each(Object.entries(ways))('estimate: false %s', (_name, [way, rest]) => {
    const start = (options, handler = undefined) => serve(framework, { key, ...options, ...way }, { ...rest, handler });

    test('a request with no model call costs only a request, even on a spent budget', async () => {
      const budget = budgetOf(1);
      const app = await start({ ...budget, limits: [...budget.limits, { requests: 10 }, { tokens: 100 }] });
      expect((await app.post(chatRequest(words(1000)))).json()).toEqual(chatReply(20, 30));
      expect(await app.left(key)).toEqual([1, 9, 100]);
      await app.limiter.adjust({ key }, { usd: 2 });
      expect((await app.post()).status).toBe(200);
      expect(app.warnings).toEqual([]);
    });

    test.each(['add', 'settle'])('%s counts on the limits of its model', async (method) => {
      const limits = [{ tokens: 1000, by: 'model' }, { tokens: 1000 }];
      const app = await start({ limits }, ({ lease }) => {
        lease[method]({ model: 'gpt-5', inputTokens: 20, outputTokens: 30 });
        return { body: {} };
      });
      await app.post();
      await app.idle();
      expect(await leftOf(app.limiter, { key, model: 'gpt-5' })).toEqual([950, 950]);
      expect(await leftOf(app.limiter, { key, model: 'gpt-4.1' })).toEqual([1000, 950]);
    });

    test('its calls carry on during a drain, and take no request or slot', async () => {
      instrumented();
      const provider = await startProvider();
      const gate = latch();
      const app = await start({ limits: [{ tokens: 1000, requests: 1, concurrency: 1 }] }, async () => {
        await gate.opened;
        return { body: [(await chat(provider)).status, (await chat(provider)).status] };
      });
      const reply = app.post();
      await until(() => app.seen.length === 1);
      const closing = track(app.limiter.close({ drain: '20s' }));
      expect([(await app.post()).status, closing.state]).toEqual([503, 'waiting']);
      gate.open();
      expect((await reply).json()).toEqual([200, 200]);
      await until(() => closing.state !== 'waiting');
    });
  });

  test('a function that gives nothing leaves the request to be estimated', async () => {
    const app = await serve(framework, { key, limits: [{ tokens: 1000 }], ...ways['as a function'][0] });
    await app.post(undefined, { path: '/v2/chat/completions' });
    expect(await app.left(key)).toEqual([950]);
  });

  test('a route that is not estimated is free under an app that is', async () => {
    const routes = { [path]: { estimate: false } };
    const app = await serve(framework, { key, limits: [{ tokens: 1000 }] }, { routes });
    await app.post();
    expect(await app.left(key)).toEqual([1000]);
  });

  test('a route with an estimate is charged under an app that has none', async () => {
    const routes = { [path]: { estimate: () => ({ inputTokens: 10, maxOutputTokens: 10 }) } };
    const app = await serve(framework, { key, limits: [{ tokens: 1000 }], estimate: false }, { routes });
    await app.post();
    expect(await app.left(key)).toEqual([950]);
  });

  test("calls wait no longer than their route's maxWait", async () => {
    instrumented();
    const provider = await startProvider();
    const handler = async () => ({ body: [(await chat(provider)).status] });
    const options = { key, limits: [{ tokens: 1000 }], estimate: false, maxWait: '1m' };
    const app = await serve(framework, options, { routes: { '/quick': { maxWait: 0 } }, handler });
    await app.limiter.adjust({ key }, { tokens: 1000 });
    expect((await app.post({}, { path: '/quick' })).json()).toEqual([429]);
  });

  test("calls queue at their request's priority, and a waiting call outlasts the start of a drain", async () => {
    instrumented();
    const provider = await startProvider();
    const handler = async ({ url }) => ({ body: [(await chat(provider, { user: url })).status] });
    const routes = { '/low': { priority: 'low' }, '/high': { priority: 'high' } };
    const options = { key, limits: [{ tokens: 1000 }], estimate: false, maxWait: '1m' };
    const app = await serve(framework, options, { routes, handler });
    await app.limiter.adjust({ key }, { tokens: 1000 });
    const replies = [];
    for (const path of Object.keys(routes)) {
      replies.push(app.post({}, { path }));
      await until(() => app.limiter.stats().queued === replies.length);
    }
    expect(app.limiter.status().queued).toMatchObject({ 'follow-up': 0, high: 1, low: 1 });
    const closing = app.limiter.close({ drain: '1m' });
    await app.clock.advance(7000);
    await replies[1];
    await app.clock.advance(20_000);
    expect((await Promise.all(replies)).map((reply) => reply.json())).toEqual([[200], [200]]);
    expect(provider.calls.map(({ body }) => body.user)).toEqual(['/high', '/low']);
    await closing;
  });
});
