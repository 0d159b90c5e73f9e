import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { PassThrough, Readable } from 'node:stream';
import { setTimeout as pause } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test } from 'vitest';
import { seeded } from '../../bench/support/random.js';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from '../support/chat.js';
import { frameworks, listen } from '../support/frameworks.js';
import { heapUsed } from '../support/heap.js';
import { until } from '../support/serve.js';
import { isSoak, scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';
import { setUpUpstream } from '../support/upstream.js';

/** For each framework, protocol and store. `npm run soak` makes that a million in all. */
const REQUESTS = scaled(200, 42_000);
const ROUND = scaled(100, 300);
const CLIENTS = 48;
const CAPACITY = 1e12;
const KEYS = 8;
/** The input and a usual reply, which here is also the cap. */
const UNSEEN = 109;
const BODY = JSON.stringify(chatRequest());

const events = (body) => ({ headers: { 'content-type': 'text/event-stream' }, body });

function unfinished(text) {
  const stream = new PassThrough();
  stream.write(text);
  return stream;
}

/** How the handler behaves, when the client leaves, and what that must cost once the handler has run. */
const scenarios = [
  ...Array(5).fill({ cost: (used) => used + 9, handle: ({ used }) => ({ body: chatReply(used, 9) }) }),
  ...Array(3).fill({
    cost: (used) => used + 9,
    handle: ({ used }) => events(Readable.from([chatChunk('Hi'), chatEnd(used, 9)])),
  }),
  {
    cost: (used) => used,
    handle: ({ used }) => ({
      headers: { 'content-type': 'application/json', 'content-encoding': 'gzip' },
      body: gzipSync(JSON.stringify(chatReply(used, 0))),
    }),
  },
  {
    isSlow: true,
    cost: (used) => used,
    handle: ({ used }) => events(Readable.from([chatChunk(words(20_000)), chatEnd(used, 0)])),
  },
  { cost: () => 0, handle: () => JSON.parse('{') },
  {
    cost: (used) => (used % 2) * 110,
    handle: async ({ used, lease, ask }) => ({ status: (await ask(lease, used % 2 === 0)).status, body: 'done' }),
  },
  {
    leaves: 'at once',
    cost: () => 10,
    handle: ({ lease }) => lease.settle({ inputTokens: 1, outputTokens: 9 }) ?? { body: 'done' },
  },
  {
    leaves: 'in the handler',
    cost: () => UNSEEN,
    handle: ({ lease }) => once(lease.signal, 'abort').then(() => ({ body: 'late' })),
  },
  { leaves: 'mid-stream', cost: () => 105, handle: () => events(unfinished(chatChunk(words(5)))) },
];
const hanging = { leaves: 'in the handler', cost: () => UNSEEN, handle: () => new Promise(() => {}) };

function clientFor(url, isHttp2) {
  const agent = new http.Agent({ keepAlive: true });
  const connect = () => http2.connect(url).on('error', () => {});
  let session = isHttp2 ? connect() : undefined;
  onTestFinished(() => session?.destroy() ?? agent.destroy());
  return {
    /** Node ends a session that resets too many streams, so each round gets its own. */
    renew() {
      session?.close();
      session &&= connect();
    },
    open(given) {
      const headers = { 'content-type': 'application/json', ...given };
      const request =
        session?.request({ ':method': 'POST', ':path': '/chat', ...headers }) ??
        http.request(url, { method: 'POST', agent, headers });
      request.on('error', () => {}).end(BODY);
      const head = new Promise((resolve) =>
        request.on('response', (response) => resolve(session ? request : response.on('error', () => {}))),
      );
      return { head, leave: () => (session ? request.close(http2.constants.NGHTTP2_CANCEL) : request.destroy()) };
    },
  };
}

const runs = frameworks.flatMap((framework) =>
  (framework.hasHttp2 ? [false, true] : [false]).map((isHttp2) => ({ ...framework, isHttp2 })),
);

describe.each(stores.slice(0, 3))('$name store', (store) => {
  // Outside a soak, the stores share the runs between them.
  const ownRuns = runs.filter((_run, index) => isSoak || index % 3 === stores.indexOf(store));
  test.each(ownRuns)('$name, HTTP/2: $isHttp2', { timeout: 3_600_000 }, async (framework) => {
    const limits = [
      { tokens: CAPACITY, per: 'month' },
      { by: 'all', concurrency: 24 },
    ];
    const { limiter, clock, left } = setUpOn(store)(limits);
    const fetch = async (_url, { headers }) =>
      headers.has('fail') ? new Response('', { status: 503 }) : Response.json(chatReply(80, 30));
    const { upstream, ask: send } = setUpUpstream([{ url: 'http://127.0.0.1' }], { fetch, maxAttempts: 1 });
    const ask = (lease, fails) => send({}, { headers: fails ? { fail: 'yes' } : {} }, upstream.fetchFor(lease));

    const ledger = Array(KEYS).fill(0);
    const onStart = new Map();
    function handler({ lease, headers }) {
      const id = Number(headers.id);
      const scenario = scenarios[headers.scenario] ?? hanging;
      ledger[id % KEYS] += scenario.cost(1 + (id % 97));
      const reply = scenario.handle({ lease, ask, used: 1 + (id % 97) });
      onStart.get(id)?.();
      return reply;
    }
    const options = {
      limiter,
      key: (request) => request.headers.id % KEYS,
      estimate: { inputTokens: 100, maxOutputTokens: 9 },
    };
    const { server } = await framework.build({ options, handler, http2: framework.isHttp2 });
    const { url, stop } = await listen(server);
    onTestFinished(stop);
    const client = clientFor(url, framework.isHttp2);

    let sent = 0;
    async function request(scenario) {
      const id = sent++;
      const { leaves, isSlow } = scenarios[scenario] ?? hanging;
      const { head, leave } = client.open({ id, scenario });
      if (leaves === 'at once') await pause(id % 3);
      else if (leaves === 'in the handler') await new Promise((resolve) => onStart.set(id, resolve));
      else if (leaves === 'mid-stream') await once(await head, 'data');
      else await once((await head.then((response) => (isSlow ? pause(3, response) : response))).resume(), 'end');
      onStart.delete(id);
      if (leaves) leave();
    }
    const drained = () =>
      until(async () => limiter.stats().active + limiter.stats().queued === 0 || (await clock.advance('31s')));

    const random = seeded(1);
    const heaps = [];
    for (let end = ROUND; end <= REQUESTS; end += ROUND) {
      await request(-1);
      const caller = async () => {
        while (sent < end) await request(Math.floor(random() * scenarios.length));
      };
      await Promise.all(Array.from({ length: CLIENTS }, caller));
      // Only the handler that hangs is left, unless the server has yet to notice a client going.
      await until(() => limiter.stats().active <= 1 && limiter.stats().queued === 0);
      await drained();
      client.renew();
      if (heaps.length === 0 && end >= REQUESTS / 2) heaps.push(heapUsed());
    }
    heaps.push(heapUsed());

    // Shut down with some requests running and others waiting.
    for (let count = 0; count < 30; count++) client.open({ id: sent++, scenario: -1 });
    await until(() => limiter.stats().queued === 6);
    await stop();
    await until(() => limiter.stats().queued === 0);
    await drained();

    const charged = await Promise.all(ledger.map(async (_, key) => CAPACITY - (await left({ key }))[0]));
    expect([charged, (await left())[1], upstream.limiter.stats().active]).toEqual([ledger, 24, 0]);
    expect(heaps[1] - heaps[0]).toBeLessThan(5e6);
  });
});
