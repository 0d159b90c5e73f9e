import { Readable } from 'node:stream';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatReply, chatRequest, words } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect, input, setUp } from '../support/limiter.js';
import { serve, until } from '../support/serve.js';
import { setUpOn, stores } from '../support/stores.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

/** A provider that reports the usage and id named in each request's `user`. */
async function obligingProvider() {
  const provider = await startProvider(({ body: { user } }) => {
    const [inputTokens, outputTokens, id] = user.split(' ');
    return [200, { ...chatReply(Number(inputTokens), Number(outputTokens)), id }];
  });
  const { upstream, ask, elapse } = setUpUpstream([provider]);
  return { upstream, elapse, call: (lease, user, body = {}) => ask({ user, ...body }, {}, upstream.fetchFor(lease)) };
}

describe.each(policyFrameworks)('$name', (framework) => {
  /** The tokens charged for one request. `after` runs once its response has closed. */
  async function charged({ handler, after = () => {}, body = undefined, path = undefined }) {
    const { call } = await obligingProvider();
    const app = await serve(
      framework,
      { limits: [{ tokens: 100_000 }] },
      { handler: ({ lease }) => handler(lease, call) },
    );
    await app.post(body, { path });
    await app.idle();
    await after(app.seen[0].lease, call);
    return 100_000 - (await app.left())[0];
  }
  const sideCall = (lease, call) => call(lease, '8 2 side');

  test("a side call does not hide the response's usage, in either order", async () => {
    const reply = { body: chatReply(5000, 500) };
    expect(await charged({ handler: (lease, call) => sideCall(lease, call).then(() => reply) })).toBe(5510);
    expect(await charged({ handler: () => reply, after: sideCall })).toBe(5510);
  });

  test('a side call does not erase the estimate for a response with no usage, in either order', async () => {
    const body = chatRequest(words(4993), { max_tokens: 1000 });
    const reply = () => ({ body: Readable.from([chatChunk(words(409))]) });
    expect(await charged({ body, handler: reply, after: sideCall })).toBe(5419);
    expect(await charged({ body, handler: (lease, call) => sideCall(lease, call).then(reply) })).toBe(5419);
  });

  test.each([
    ['has no usage, as with useChat', { text: 'Hello' }],
    ['has the same usage under a new id', { ...chatReply(1000, 100), id: 'translated' }],
  ])('one call is charged once if the reply %s', async (_name, body) => {
    expect(await charged({ handler: (lease, call) => call(lease, '1000 100 a').then(() => ({ body })) })).toBe(1100);
  });

  test('a reply with the sum of two calls adds nothing', async () => {
    const both = (lease, call) => Promise.all([call(lease, '1000 100 a'), call(lease, '30 3 b')]);
    expect(await charged({ handler: (...args) => both(...args).then(() => ({ body: chatReply(1030, 103) })) })).toBe(
      1133,
    );
  });

  test('a proxied stream is charged once, though its input was far below the estimate', async () => {
    const body = chatRequest(words(800));
    const handler = (lease, call) => call(lease, '266 2 a', body).then(() => ({ body: chatChunk('Hi') }));
    expect(await charged({ handler, body })).toBe(268);
  });

  test('a document that an API with its own shapes splits between calls is not estimated on top', async () => {
    const parts = (lease, call) => Promise.all(Array.from({ length: 10 }, (_, part) => call(lease, `100 0 ${part}`)));
    const handler = (...args) => parts(...args).then(() => ({ body: { ok: true } }));
    expect(await charged({ handler, body: { document: words(1000) }, path: '/index' })).toBe(1000);
  });
});

test.each([
  ['another id', { id: 'b' }, 2200],
  ['the same id', { id: 'a' }, 1100],
  ['the same id and other figures', { id: 'a', outputTokens: 90 }, 1100],
  ['no id', {}, 1100],
])('a report with %s, beside a call through upstream', async (_name, report, tokens) => {
  const { call } = await obligingProvider();
  for (const isReportFirst of [false, true]) {
    const { limiter, left } = setUp([{ tokens: 10_000 }]);
    const lease = await limiter.acquire(input(0));
    const steps = [
      () => call(lease, '1000 100 a'),
      () => lease.add({ inputTokens: 1000, outputTokens: 100, ...report }),
    ];
    for (const step of isReportFirst ? steps.reverse() : steps) await step();
    lease.settle();
    expect(await left()).toEqual([10_000 - tokens]);
  }
});

/** Every order of `items`. */
const orders = (items) =>
  items.length === 0
    ? [[]]
    : items.flatMap((item, index) => orders(items.toSpliced(index, 1)).map((rest) => [item, ...rest]));

test.each([
  ['a sum of two calls, and a third call', ['100 10 gpt-4.1', '200 20 gpt-4.1', '8 2 gpt-4.1'], [[300, 30]], 340],
  [
    'two equal calls of which another model served one',
    ['100 10 gpt-4.1', '100 10 mini'],
    [
      [100, 10, 'gpt-4.1'],
      [100, 10, 'mini'],
    ],
    220,
  ],
])('%s are charged once, in every order', async (_name, calls, reports, tokens) => {
  async function fetch(_url, { body }) {
    const [input, output, model] = JSON.parse(body).user.split(' ');
    return Response.json({ ...chatReply(Number(input), Number(output)), model });
  }
  const { upstream, ask } = setUpUpstream([{ url: 'http://127.0.0.1' }], { fetch });
  const { limiter, left } = setUp([{ tokens: 10_000 }]);
  const steps = [
    ...calls.map((user) => (lease) => ask({ user }, {}, upstream.fetchFor(lease))),
    ...reports.map(
      ([inputTokens, outputTokens, model]) =>
        (lease) =>
          lease.add({ inputTokens, outputTokens, model }),
    ),
  ];
  for (const [key, order] of orders(steps).entries()) {
    const lease = await limiter.acquire(input(0, { key }));
    for (const step of order) await step(lease);
    expect(await left({ key })).toEqual([10_000 - tokens]);
  }
});

test('what is added counts at once while upstream has a call under way', async () => {
  const provider = await startProvider(({ number }, res) => (number === 0 ? res : undefined));
  const { upstream, ask } = setUpUpstream([provider]);
  const { limiter, left } = setUp([{ tokens: 1000 }]);
  const busy = await limiter.acquire(input(0));
  ask({}, { signal: AbortSignal.timeout(500) }, upstream.fetchFor(busy)).catch(() => {});
  await until(() => provider.calls.length === 1);
  busy.add({ inputTokens: 800 });
  expect(await left()).toEqual([92]);
});

test('a downgrade check on a lease from before a change of period keeps the spend', async () => {
  const { upstream, ask } = setUpUpstream([await startProvider()], { downgrade: { at: 0.9, to: 'gpt-4.1-mini' } });
  const { limiter, clock, left } = setUp([{ usd: 10, per: 'day' }], { store: stores[0].create() });
  const lease = await limiter.acquire(input(0));
  limiter.setLimits([{ usd: 10, per: 'month' }]);
  await limiter.adjust({}, { usd: 7 });
  await clock.advance('1d');
  await ask({}, {}, upstream.fetchFor(lease));
  expect(await left()).toEqual([expect.closeTo(3)]);
});

test('the work for each call does not grow with the number of calls on its lease', async () => {
  const fetch = async () => Response.json(chatReply(3, 1));
  const { upstream, ask } = setUpUpstream([{ url: 'http://127.0.0.1' }], { fetch });
  const { limiter, left } = setUp([{ tokens: 1e6 }]);
  const settled = collect(limiter, 'settle');
  const lease = await limiter.acquire(input(0));
  lease.add({ inputTokens: 1 });
  lease.settle();
  // The event holds the first record's own usage, so this counts every later look at that record.
  let reads = 0;
  Object.defineProperty(settled[0].usage, 'inputTokens', { get: () => ++reads && 1 });
  for (let count = 0; count < 500; count++) {
    await ask({}, {}, upstream.fetchFor(lease));
    lease.add({ inputTokens: 3, outputTokens: 1 });
  }
  expect([await left(), reads < 10]).toEqual([[1e6 - 2001], true]);
});

describe.each(stores)('$name store', (store) => {
  const large = { max_tokens: 8000 };

  test.each([
    ['one lease', 1],
    ['three leases', 3],
  ])('batches of 20 calls with a cap of 8,000 under %s wait for one another', async (_name, count) => {
    const { limiter, clock } = setUpOn(store)([{ tokens: 40_000 }]);
    const { upstream, call } = await obligingProvider();
    const leases = await Promise.all(Array.from({ length: count }, () => limiter.acquire()));
    const statusOf = async (lease, item) => (await call(lease, `8 2 ${item}`, large)).status;
    let results;
    Promise.all(
      leases.map((lease) =>
        upstream.batch(Array(20).keys(), (item) => statusOf(lease, item), { concurrency: 20, lease }),
      ),
    ).then((all) => (results = all.flat()));
    await until(async () => results || (await clock.advance(10)));
    expect(results.map(({ value }) => value)).toEqual(Array(20 * count).fill(200));
  });
});
