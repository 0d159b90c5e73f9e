import { EventEmitter } from 'node:events';
import OpenAI from 'openai';
import PQueue from 'p-queue';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { input, setUp } from '../support/limiter.js';
import { serve, until } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const limits = [{ tokens: 100_000 }];
const key = ({ headers }) => headers.tenant;

/** A client whose calls use as many tokens as they name. */
async function clientWith(options = {}) {
  const provider = await startProvider(({ body }) => [200, chatReply(Number(body.user), 0)]);
  const { upstream } = setUpUpstream([provider], options);
  const openai = new OpenAI({ baseURL: `${provider.url}/v1`, apiKey: 'unused', fetch: upstream.fetch });
  const use = (tokens, client = openai) => client.chat.completions.create(chatRequest('hi', { user: `${tokens}` }));
  return { provider, upstream, openai, use };
}

/** Ways to run a job later, in the async context of whoever wakes the queue. Each waits for two jobs. */
const queues = {
  'p-queue': () => {
    const queue = new PQueue({ concurrency: 1, autoStart: false });
    queue.on('add', () => queue.size === 2 && queue.start());
    return (job) => queue.add(job);
  },
  'an EventEmitter': () => {
    const emitter = new EventEmitter();
    return (job) =>
      new Promise((resolve, reject) => {
        emitter.once('go', () => job().then(resolve, reject));
        if (emitter.listenerCount('go') === 2) emitter.emit('go');
      });
  },
};

describe.each(policyFrameworks)('$name', (framework) => {
  describe.each(Object.entries(queues))('behind %s', (_name, createQueue) => {
    /** Tenants 100 and 200 each queue a call of that many tokens. Gives their statuses, and what they were charged. */
    async function twoTenants(jobFor) {
      const enqueue = createQueue();
      const handler = ({ lease, headers }) => enqueue(jobFor(lease, headers.tenant)).then(() => ({ body: {} }));
      const app = await serve(framework, { limits, key }, { handler });
      const responses = await Promise.all(
        [100, 200].map((tenant) => app.post({}, { path: '/ask', headers: { tenant } })),
      );
      const charged = await Promise.all(['100', '200'].map(async (tenant) => 100_000 - (await app.left(tenant))[0]));
      return { statuses: responses.map(({ status }) => status), charged, message: responses[0].json().message };
    }

    test('plain upstream.fetch bills nobody, is not retried, and names both ways', async () => {
      const { provider, use } = await clientWith();
      const { statuses, charged, message } = await twoTenants((_lease, tenant) => () => use(tenant));
      expect([statuses, charged, provider.calls]).toEqual([[400, 400], [0, 0], []]);
      expect(message).toMatch(/fetchFor\(lease\).*caller: 'context'/);
    });

    test('fetchFor bills each tenant its own call', async () => {
      const { upstream, openai, use } = await clientWith();
      const jobFor = (lease, tenant) => () => use(tenant, openai.withOptions({ fetch: upstream.fetchFor(lease) }));
      expect(await twoTenants(jobFor)).toMatchObject({ statuses: [200, 200], charged: [100, 200] });
    });

    test("so does caller: 'context' with lease.bind", async () => {
      const { use } = await clientWith({ caller: 'context' });
      const jobFor = (lease, tenant) => lease.bind(() => use(tenant));
      expect(await twoTenants(jobFor)).toMatchObject({ statuses: [200, 200], charged: [100, 200] });
    });
  });

  test('a skipped request may use plain upstream.fetch', async () => {
    const { use } = await clientWith();
    const app = await serve(framework, { limits, skip: true }, { handler: async () => ({ body: await use(5) }) });
    expect((await app.post()).status).toBe(200);
  });

  test('a batch charges through fetchFor alone, because a queue can leak its context too', async () => {
    const { upstream, openai, use } = await clientWith();
    async function handler({ lease, headers }) {
      const client = headers.named ? openai.withOptions({ fetch: upstream.fetchFor(lease) }) : openai;
      const results = await upstream.batch([10, 20], (tokens) => use(tokens, client), { lease });
      return { body: results.map(({ ok }) => ok) };
    }
    const app = await serve(framework, { limits, estimate: input(0) }, { handler });
    const results = [(await app.post()).json(), (await app.post({}, { headers: { named: 'yes' } })).json()];
    expect([results, await app.left()]).toEqual([
      [
        [false, false],
        [true, true],
      ],
      [99_970],
    ]);
  });
});

describe('limiter.run', () => {
  test('runs a job under its own lease, and gives its result', async () => {
    const { use } = await clientWith({ caller: 'context' });
    const { limiter, left } = setUp([{ tokens: 1000, concurrency: 1 }]);
    const jobs = [100, 200].map((tokens) => limiter.run(input(10, { key: tokens }), () => use(tokens)));
    expect((await Promise.all(jobs)).map(({ usage }) => usage.prompt_tokens)).toEqual([100, 200]);
    expect([await left({ key: 100 }), await left({ key: 200 })]).toEqual([
      [900, 1],
      [800, 1],
    ]);
  });

  test('ends the lease when the job throws, and does not run a job that is refused', async () => {
    const { limiter, left } = setUp([{ tokens: 1000, concurrency: 1 }]);
    const failing = (lease) => lease.add({ inputTokens: 30 }) ?? JSON.parse('{');
    await expect(limiter.run(input(10), failing)).rejects.toThrow(SyntaxError);
    await expect(limiter.run(input(5000), failing)).rejects.toMatchObject({ status: 413 });
    await expect(limiter.run(input(10))).rejects.toThrow('must be a function');
    expect(await left()).toEqual([970, 1]);
  });
});

test('lease.bind passes on its arguments, its this and its result', async () => {
  const lease = await setUp([]).limiter.acquire();
  const target = {
    base: 1,
    sum: lease.bind(function (a, b) {
      return this.base + a + b;
    }),
  };
  expect(target.sum(2, 3)).toBe(6);
});

describe('close({ drain })', () => {
  test('refuses new calls, lets open leases make further ones, and resolves when the last has ended', async () => {
    const { upstream, openai, use } = await clientWith();
    const { limiter, left } = setUp([{ tokens: 1000, concurrency: 1 }]);
    const lease = await limiter.acquire(input(0));
    const waiting = limiter.acquire(input(0)).catch((error) => error);
    let isClosed = false;
    limiter.close({ drain: '10s' }).then(() => (isClosed = true));
    expect([(await waiting).status, limiter.tryAcquire({ key: 'b' }).status]).toEqual([503, 503]);
    await use(30, openai.withOptions({ fetch: upstream.fetchFor(lease) }));
    expect(isClosed).toBe(false);
    lease.settle();
    await until(() => isClosed);
    expect(await left()).toEqual([970, 1]);
  });

  test('waits for a call that outlives its lease, but no longer than it was told', async () => {
    const provider = await startProvider((_call, res) => res);
    const { upstream, ask } = setUpUpstream([provider]);
    const { limiter, clock } = setUp([{ tokens: 1000 }]);
    const lease = await limiter.acquire(input(0));
    const controller = new AbortController();
    const call = ask({}, { signal: controller.signal }, upstream.fetchFor(lease)).catch(() => {});
    await until(() => provider.calls.length === 1);
    lease.settle();
    let isClosed = false;
    limiter.close({ drain: '10s' }).then(() => (isClosed = true));
    const states = [];
    for (const step of [9999, 1]) states.push((await clock.advance(step)) ?? isClosed);
    expect(states).toEqual([false, true]);
    controller.abort();
    await call;
  });

  test('checks its options before it closes anything', async () => {
    const { limiter } = setUp([]);
    await expect(limiter.close({ drain: 'soon' })).rejects.toThrow('drain must be a duration');
    await expect(limiter.close({ drian: 5 })).rejects.toThrow("but got 'drian'");
    expect(limiter.tryAcquire().ok).toBe(true);
  });
});
