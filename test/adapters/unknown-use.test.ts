import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import { fileStore, memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatReply, event, words } from '../support/chat.js';
import { frameworks, policyFrameworks } from '../support/frameworks.js';
import { collect, setUp } from '../support/limiter.js';
import { anthropicEvents } from '../support/providers.js';
import { latch, serve, until } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const limits = [{ name: 'spend', usd: 100, per: 'month' }];
const plan = () => ({ store: memoryStore(), limits });
const chat = (model, rest = {}) => ({ model, messages: [{ role: 'user', content: 'hi' }], ...rest });
const asStream = (body) => ({ headers: { 'content-type': 'text/event-stream' }, body });
const outputs = (events) => events.map(({ usage }) => usage.outputTokens);
const spent = async (limiter) => (await limiter.remaining({ key: '127.0.0.1' }))[0].used;

/** An app whose handler streams whatever the test writes. */
async function streamingApp(framework, options = plan()) {
  const streams = [];
  const handler = () => {
    streams.push(new PassThrough());
    streams.at(-1).write(': open\n\n');
    return asStream(streams.at(-1));
  };
  const app = await serve(framework, options, { handler });
  async function open(body, init = undefined) {
    const request = app.start({ ...body, stream: true }, init);
    const response = await request.head;
    await once(response, 'data');
    const stream = streams.at(-1);
    const write = (text) => Promise.all([once(response, 'data'), stream.write(text)]);
    return { write, end: () => stream.end(), leave: request.leave };
  }
  return { ...app, open, settled: collect(app.limiter, 'settle') };
}

describe.each(policyFrameworks)('$name', (framework) => {
  test.each([
    ['gpt-5', 'end', 40 * 75 + 50],
    ['gpt-5', 'leave', 40 * 75 + 50],
    ['gpt-4.1', 'leave', 50],
  ])(
    'a stream of %s that is silent for 40 s, with no usage by its %s, is charged %i tokens',
    async (model, how, tokens) => {
      const app = await streamingApp(framework);
      const stream = await app.open(chat(model));
      await stream.write(chatChunk(''));
      await app.clock.advance('40s');
      await stream.write(chatChunk(words(50)));
      await app.clock.advance('5s');
      stream[how]();
      await app.idle();
      expect(outputs(app.settled)).toEqual([tokens]);
    },
  );

  test('close() charges open streams what has been seen of them, and the state file keeps that', async () => {
    const path = scratchFile();
    const app = await streamingApp(framework, { store: fileStore(path), limits });
    for (let count = 0; count < 5; count++) {
      const stream = await app.open(chat('claude-sonnet-4-5', { max_tokens: 64_000 }), { path: '/v1/messages' });
      await stream.write(anthropicEvents(words(100), words(100), words(100)).slice(0, -3).join(''));
    }
    await app.limiter.close();
    expect(outputs(app.settled)).toEqual([300, 300, 300, 300, 300]);
    expect(await spent(setUp(limits, { store: fileStore(path) }).limiter)).toBe((5 * (20 * 3 + 300 * 15)) / 1e6);
  });

  test('a client that leaves before a whole reply pays for a usual one', async () => {
    const handler = async ({ lease, headers }) =>
      headers.slow
        ? once(lease.signal, 'abort').then(() => ({ status: 500, body: 'aborted' }))
        : { body: chatReply(7, 8000) };
    const app = await serve(framework, plan(), { handler });
    const settled = collect(app.limiter, 'settle');
    await app.post(chat('gpt-5'));
    const request = app.start(chat('gpt-5'), { headers: { slow: 'yes' } });
    await until(() => app.seen.length === 2);
    request.leave();
    await app.idle();
    expect(outputs(settled)).toEqual([8000, 8000]);
  });

  test('a small JSON request that calls no model pays only for its text', async () => {
    const handler = ({ lease }) => lease.settle() ?? { body: { ok: true } };
    const app = await serve(framework, plan(), { handler });
    await app.post({ liked: 'yes' }, { path: '/feedback' });
    await app.idle();
    expect(await spent(app.limiter)).toBeLessThan(0.001);
  });
});

test('Claude is charged for its thinking if the client leaves before the answer', async () => {
  const app = await streamingApp(frameworks[1]);
  const body = chat('claude-sonnet-4-5', { max_tokens: 2000, thinking: { type: 'enabled', budget_tokens: 1500 } });
  for (const seconds of [10, 1000]) {
    const stream = await app.open(body, { path: '/v1/messages' });
    await stream.write(anthropicEvents()[0]);
    await app.clock.advance(seconds * 1000);
    stream.leave();
    await app.idle();
  }
  expect(outputs(app.settled)).toEqual([750, 2000]);
});

test('upstream charges silent time at a fixed speed, which earlier replies cannot change', async () => {
  let answer = latch();
  const provider = await startProvider(async ({ body }, res) => {
    if (body.stream) res.writeHead(200, { 'content-type': 'text/event-stream' }).write(chatChunk(''));
    await answer.opened;
    return body.stream ? res : [200, { ...chatReply(7, 4000), model: 'gpt-5' }];
  });
  const { limiter, clock } = setUp(limits, { store: memoryStore() });
  const { upstream, ask } = setUpUpstream([provider], { clock });
  const settled = collect(limiter, 'settle');
  const run = (rest, work) =>
    limiter.run({ model: 'gpt-5' }, (lease) =>
      work(ask({ model: 'gpt-5', max_tokens: undefined, ...rest }, {}, upstream.fetchFor(lease))),
    );

  await run({}, async (pending) => {
    await until(() => provider.calls.length === 1);
    await clock.advance('20s');
    answer.open();
    await pending;
  });
  answer = latch();
  await run({ stream: true }, async (pending) => {
    const { body } = await pending;
    await clock.advance('9s');
    await body.cancel();
    await clock.advance('1s');
  });
  expect(outputs(settled)).toEqual([4000, 750]);
});

describe('a background response', () => {
  const request = { model: 'gpt-5', input: 'hi', background: true };
  const stored = (id, usage) => ({ id, object: 'response', model: 'gpt-5', usage });
  const USAGE = { input_tokens: 8, output_tokens: 5000 };

  test.each(['the handler', 'upstream', 'upstream, on a route with its own shapes'])(
    'is charged its hold until a poll shows its usage, when %s forwards it',
    async (way) => {
      const id = `resp_${way.length}`;
      let usage = null;
      const provider = await startProvider(({ body }) => [200, stored(id, body.background ? null : usage)]);
      const { upstream } = setUpUpstream([provider]);
      const prefix = way.includes('own shapes') ? '/jobs' : '/v1/responses';
      async function handler({ lease, url, body }) {
        const send = way === 'the handler' ? fetch : upstream.fetchFor(lease);
        const init = body?.background ? { method: 'POST', body: JSON.stringify(request) } : {};
        const result = await (await send(provider.url + url.replace(prefix, '/v1/responses'), init)).json();
        return { body: prefix === '/jobs' ? { job: 'ok' } : result };
      }
      const app = await serve(
        frameworks[1],
        { store: memoryStore(), limits: [...limits, { tokens: 40_000 }] },
        { handler },
      );
      const settled = collect(app.limiter, 'settle');
      const poll = () => app.post(null, { method: 'GET', path: `${prefix}/${id}` });

      await app.post(request, { path: prefix });
      await poll();
      const [dollars, tokens] = await app.left();
      expect([dollars, tokens]).toEqual([expect.closeTo(100 - 1.28, 4), 40_000 - 7 - 1024]);
      usage = USAGE;
      await poll();
      await poll();
      expect(await app.left()).toEqual([99.94999, 40_000 - 5008]);
      expect(settled.reduce((sum, { usd, replaces }) => sum + usd - (replaces?.usd ?? 0), 0)).toBeCloseTo(0.05001, 9);
    },
  );

  test.each([
    ['failed', 0],
    ['cancelled', 1024],
  ])('that a poll shows as %s, with no usage, is charged %i tokens of output', async (status, tokens) => {
    const handler = ({ body }) => ({ body: { ...stored(`resp_${status}`, null), status: body ? 'queued' : status } });
    const app = await serve(frameworks[1], plan(), { handler });
    await app.post(request, { path: '/v1/responses' });
    await app.post(null, { method: 'GET', path: `/v1/responses/resp_${status}` });
    await app.idle();
    expect(await spent(app.limiter)).toBeCloseTo(tokens / 1e5, 4);
  });

  test('carries on when the client leaves its stream', async () => {
    const app = await streamingApp(frameworks[1]);
    const stream = await app.open(request, { path: '/v1/responses' });
    await stream.write(event({ type: 'response.created', response: stored('resp_streamed', null) }));
    stream.leave();
    await app.idle();
    expect(app.settled[0].usage).toMatchObject({ id: 'resp_streamed', outputTokens: 128_000 });
  });
});
