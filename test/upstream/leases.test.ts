import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatReply, chatRequest, event, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect, setUp } from '../support/limiter.js';
import { latch, serve, until } from '../support/serve.js';
import { setUpOn, stores } from '../support/stores.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

/** A dollar per 100 tokens of output, which is the cap of `chatRequest`. */
const prices = { 'gpt-4.1': { input: 0, output: 10_000 } };
const budget = (usd) => [{ name: 'spend', usd, per: 'month' }];
const call = (maxOutputTokens) => ({ model: 'gpt-4.1', maxOutputTokens });

/** An upstream whose provider answers each call, at its cap, when the test says so. */
async function heldProvider() {
  const answers = [];
  const provider = await startProvider(
    () => new Promise((resolve) => answers.push(() => resolve([200, chatReply(8, 100)]))),
  );
  const { upstream, ask } = setUpUpstream([provider]);
  async function start(lease) {
    const index = answers.length;
    const response = ask({}, {}, upstream.fetchFor(lease));
    await until(() => answers.length > index);
    return () => answers[index]() ?? response;
  }
  return { start, ask: (lease) => ask({}, {}, upstream.fetchFor(lease)) };
}

describe.each(stores)('$name store', (store) => {
  const setUpBudget = (usd) => setUpOn(store)(budget(usd), { prices, maxWait: 0 });

  test.each([0, 50, 100])('a call keeps its hold after its lease of %i tokens has ended', async (cap) => {
    const { limiter, left } = setUpBudget(2);
    const { start } = await heldProvider();
    const settled = collect(limiter, 'settle');
    const lease = await limiter.acquire(call(cap));
    const finish = await start(lease);
    lease.settle();
    expect(await left()).toEqual([1]);
    await finish();
    expect([await left(), settled.reduce((sum, { usd }) => sum + usd, 0)]).toEqual([[1], 1]);
  });

  test("a call that ends first does not release another's hold", async () => {
    const { limiter, left } = setUpBudget(2);
    const { start } = await heldProvider();
    const lease = await limiter.acquire(call(100));
    const [first, second] = [await start(lease), await start(lease)];
    await second();
    expect(await left()).toEqual([0]);
    await first();
    lease.settle();
    expect(await left()).toEqual([0]);
  });

  test('a lowered budget stops the calls of leases that are open or have ended', async () => {
    const { limiter } = setUpBudget(100);
    const { ask } = await heldProvider();
    const [open, ended] = [await limiter.acquire(call(0)), await limiter.acquire(call(0))];
    ended.settle();
    limiter.setLimits(budget(2));
    await limiter.adjust({}, { usd: 2 });
    expect([(await ask(open)).status, (await ask(ended)).status]).toEqual([402, 402]);
  });

  test('an extension that is never reported is charged with the reservation', async () => {
    const { limiter, left } = setUpBudget(10);
    const settled = collect(limiter, 'settle');
    const lease = await limiter.acquire(call(10));
    await lease.extend(call(400));
    lease.settle();
    expect([await left(), settled[0].usd]).toEqual([[6], 4]);
  });
});

describe('what is charged', () => {
  async function charged(script, work) {
    const { limiter, left } = setUp(budget(100), { prices, store: memoryStore() });
    const provider = await startProvider(script);
    const { upstream, ask, clock } = setUpUpstream([provider]);
    const settled = collect(limiter, 'settle');
    const lease = await limiter.acquire(call(0));
    const fetch = upstream.fetchFor(lease);
    const post = (path, body) => fetch(`${provider.url}/v1${path}`, { method: 'POST', body: JSON.stringify(body) });
    await work({ lease, provider, clock, post, ask: (init = {}) => ask({}, init, fetch) });
    lease.settle();
    return [Number((100 - (await left())[0]).toFixed(6)), settled.at(-1).source];
  }
  const usage = (calls) => ({ inputTokens: 8 * calls, outputTokens: 100 * calls });

  test.each([
    ['settles with the sum', (lease) => lease.settle(usage(2)), 2],
    ['adds each call', (lease) => lease.add(usage(1)) ?? lease.add(usage(1)), 2],
    ['adds a call of its own', (lease) => lease.add(usage(3)), 5],
  ])('two calls, when the handler also %s', async (_name, report, usd) => {
    const work = async ({ lease, ask }) => (await ask()) && (await ask()) && report(lease);
    expect(await charged(() => [200, chatReply(8, 100)], work)).toEqual([usd, 'reported']);
  });

  test("a stream whose usage the handler reports first: once, at the served model's price", async () => {
    const { limiter, left } = setUp(budget(100), { prices, store: memoryStore() });
    const { start } = await heldProvider();
    const lease = await limiter.acquire({ maxOutputTokens: 0 });
    const finish = await start(lease);
    lease.settle(usage(1));
    await finish();
    expect(await left()).toEqual([99]);
  });

  test('a call after the lease has ended, which the handler adds too: once', async () => {
    const work = async ({ lease, ask }) => lease.settle() ?? ((await ask()) && lease.add(usage(1)));
    expect(await charged(() => [200, chatReply(8, 100)], work)).toEqual([1, 'reported']);
  });

  test('equal figures for another model: both', async () => {
    const work = async ({ lease, ask }) => (await ask()) && lease.add({ ...usage(1), model: 'gpt-4o' });
    expect(await charged(() => [200, chatReply(8, 100)], work)).toEqual([1.00102, 'reported']);
  });

  test("the response's usage, though a call on the side is under way and then fails", async () => {
    const hold = latch();
    const provider = await startProvider(() => hold.opened.then(() => [400, {}]));
    const { ask } = setUpUpstream([provider], { caller: 'context' });
    let aside;
    async function handler() {
      aside = ask();
      await until(() => provider.calls.length === 1);
      return { body: chatReply(20, 30) };
    }
    const app = await serve(frameworks[1], { limits: [{ tokens: 1000 }] }, { handler });
    await app.post();
    await app.idle();
    hold.open();
    await aside;
    expect(await app.left()).toEqual([950]);
  });

  test('parallel calls under chargeCap: each its own cap', async () => {
    const { limiter, left } = setUp([{ outputTokens: 10_000, chargeCap: true }]);
    const { upstream, ask } = setUpUpstream([await startProvider()]);
    const lease = await limiter.acquire(call(0));
    await Promise.all([4000, 100].map((max_tokens) => ask({ max_tokens }, {}, upstream.fetchFor(lease))));
    lease.settle();
    expect(await left()).toEqual([5900]);
  });

  test('a background response: its cap', async () => {
    const body = { model: 'gpt-4.1', input: 'hi', background: true, max_output_tokens: 900 };
    const queued = { object: 'response', status: 'queued', output: [], usage: null };
    const work = ({ post }) => post('/responses', body);
    expect(await charged(() => [200, queued], work)).toEqual([9, 'estimated']);

    const app = await serve(frameworks[1], { limits: [{ outputTokens: 1000 }] }, { handler: () => ({ body: queued }) });
    await app.post(body, { path: '/v1/responses' });
    expect(await app.left()).toEqual([100]);
  });

  test('an image: its usage', async () => {
    const work = ({ post }) => post('/images/generations', { model: 'gpt-image-1', prompt: 'A weir' });
    const reply = { data: [], usage: { input_tokens: 1000, output_tokens: 4000 } };
    expect(await charged(() => [200, reply], work)).toEqual([0.165, 'reported']);
  });

  test('a whole reply that never comes: its cap', async () => {
    async function work({ ask, provider, clock }) {
      const controller = new AbortController();
      const response = ask({ signal: controller.signal });
      await until(() => provider.calls.length === 1);
      controller.abort();
      await expect(response).rejects.toThrow();
      await clock.advance('5m');
    }
    expect(await charged((_call, res) => res, work)).toEqual([1, 'estimated']);
  });
});

test.each([
  [undefined, 0.3],
  [{ type: 'ephemeral' }, 0.375],
  [{ type: 'ephemeral', ttl: '1h' }, 0.6],
])('input with the cache control %j holds %d USD', async (cache_control, usd) => {
  const handler = async () => ({ body: await app.limiter.remaining({ key: 'a' }) });
  const options = {
    limits: [{ usd: 1, per: '1m' }],
    key: 'a',
    estimate: { maxOutputTokens: 0 },
    countTokens: () => 100_000,
  };
  const app = await serve(frameworks[1], options, { handler });
  const body = chatRequest([{ type: 'text', text: 'hi', cache_control }], { model: 'claude-sonnet-4-5' });
  const [{ remaining }] = (await app.post(body, { path: '/v1/messages' })).json();
  expect(1 - remaining).toBeCloseTo(usd, 3);
});

test('a burst by something else on the account does not shrink the quota for later', async () => {
  const provider = await startProvider(({ number }) => [
    200,
    chatReply(8, 5),
    { 'x-ratelimit-limit-tokens': 120_000, 'x-ratelimit-remaining-tokens': number === 1 ? 20_000 : 119_000 },
  ]);
  const { ask, clock, elapse } = setUpUpstream([provider]);
  for (let count = 0; count < 2; count++) await ask({ max_tokens: 10 });
  await clock.advance('5m');
  const large = { messages: [{ role: 'user', content: words(2000) }] };
  const responses = await elapse(Promise.all(Array.from({ length: 10 }, () => ask(large))));
  expect(responses.map(({ status }) => status)).toEqual(Array(10).fill(200));
});

test("a route's budget still covers its calls once it is no longer among the general limits", async () => {
  const { ask } = setUpUpstream([await startProvider(() => [200, chatReply(8, 100)])], { caller: 'context' });
  const handler = async () => ({ body: [(await ask()).status, (await ask()).status] });
  const options = { limits: budget(1), prices, store: memoryStore() };
  const app = await serve(frameworks[1], options, { handler, routes: { '/capped': { limits: budget(1) } } });
  app.limiter.setLimits([]);
  expect((await app.post(undefined, { path: '/capped' })).json()).toEqual([200, 402]);
});

test.each([
  ['504', 504, {}],
  ['error in a 200', 200, [event({ error: { type: 'invalid_request_error', message: 'No.' } })]],
])("a provider's %s is free when the app passes it on, whatever was estimated", async (_name, status, body) => {
  const provider = await startProvider(() => [status, body]);
  const { upstream, ask } = setUpUpstream([provider], { maxAttempts: 1 });
  async function handler({ lease }) {
    const response = await ask({}, {}, upstream.fetchFor(lease));
    return { status: response.status, body: await response.text() };
  }
  const estimate = () => ({ inputTokens: 500 });
  const app = await serve(frameworks[0], { limits: [{ tokens: 1000 }], estimate }, { handler });
  expect([(await app.post()).status, await app.left()]).toEqual([status, [1000]]);
});

test.each([
  ['adds nothing to a paid call', 'chat/completions', [[200, chatReply(8, 2)]], 10],
  ['is a reply that nobody saw, after only a free call', 'moderations', [[200, { results: [] }]], 600],
])("an app's 504 %s through upstream", async (_name, path, replies, tokens) => {
  const provider = await startProvider(() => replies.shift());
  const { upstream, elapse } = setUpUpstream([provider]);
  async function handler({ lease }) {
    const init = { method: 'POST', body: JSON.stringify(chatRequest('hi')) };
    await (await elapse(upstream.fetchFor(lease)(`${provider.url}/v1/${path}`, init))).text();
    return { status: 504, body: 'Too slow' };
  }
  const estimate = () => ({ inputTokens: 500, maxOutputTokens: 100 });
  const app = await serve(frameworks[0], { limits: [{ tokens: 1000 }], estimate }, { handler });
  const settled = collect(app.limiter, 'settle');
  await app.post();
  await until(() => app.limiter.stats().active === 0);
  expect(settled.reduce((sum, { usage }) => sum + usage.inputTokens + usage.outputTokens, 0)).toBe(tokens);
});

test("an app's 504 adds no charge to a stream that it has cut off, whatever was estimated", async () => {
  const { upstream, ask } = setUpUpstream([
    await startProvider(() => [200, [chatChunk(words(20)), chatChunk(words(20))]]),
  ]);
  async function handler({ lease }) {
    const response = await ask({ stream: true }, {}, upstream.fetchFor(lease));
    await response.body.cancel();
    return { status: 504, body: 'Too slow' };
  }
  const estimate = () => ({ inputTokens: 500 });
  const app = await serve(frameworks[0], { limits: [{ tokens: 1000 }], estimate }, { handler });
  const settled = collect(app.limiter, 'settle');
  await app.post();
  await until(() => app.limiter.stats().active === 0);
  expect(settled.map(({ usage }) => usage.inputTokens)).toEqual([8]);
});

test("a provider's 504 stays free if a call beside it ends later", async () => {
  const [arrived, failed] = [latch(), latch()];
  const slow = setUpUpstream([
    await startProvider(() => {
      arrived.open();
      return failed.opened.then(() => [200, chatReply(8, 2)]);
    }),
  ]);
  const failing = setUpUpstream([await startProvider(() => [504, {}])], { maxAttempts: 1 });
  async function handler({ lease }) {
    const beside = slow.ask({}, {}, slow.upstream.fetchFor(lease));
    await arrived.opened;
    const { status } = await failing.ask({}, {}, failing.upstream.fetchFor(lease));
    failed.open();
    await (await beside).text();
    return { status, body: 'Too slow' };
  }
  const estimate = () => ({ inputTokens: 500 });
  const app = await serve(frameworks[0], { limits: [{ tokens: 1000 }], estimate }, { handler });
  expect([(await app.post()).status, await app.left()]).toEqual([504, [990]]);
});
