import { copyFileSync, readFileSync } from 'node:fs';
import { fakeClock, fileStore, memoryStore } from 'tokenweir';
import { keys, rateLimit } from 'tokenweir/express';
import { redisStore } from 'tokenweir/redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { KNOWN, limits, PLAIN, PREFIX, START } from '../fixtures/format-1/secrets.js';
import { frameworks } from '../support/frameworks.js';
import { collect, input, setUp } from '../support/limiter.js';
import { connect, hasRedis, ownServer } from '../support/redis.js';
import { serve, until } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';

const fixture = (name) => new URL(`../fixtures/format-1/${name}`, import.meta.url);
const open = (store, options = {}) => setUp(limits, { store, clock: fakeClock(START), ...options });
const by = (key) => ({ key, model: 'm' });
const everyEvent = (limiter) => ['admit', 'refuse', 'settle', 'threshold'].map((name) => collect(limiter, name));

test.each(['sk-proj-abcdef', 'Bearer sk-ant-api03-abc', `AIza${'x'.repeat(35)}`, `gsk_${'x'.repeat(40)}`])(
  'the key %s is hashed in events and reports, and plans and `when` still see it',
  async (key) => {
    const usd = (call) => (call.key === key ? 1 : 0);
    const { limiter, left } = setUp(
      [
        { usd, per: 'month' },
        { requests: 1, by: ['key', 'model'], when: { key } },
        { requests: 9, by: 'token' },
      ],
      { store: memoryStore() },
    );
    const events = everyEvent(limiter);
    const call = input(1000, { key, model: 'gpt-4.1', labels: { token: key } });
    (await limiter.acquire(call)).settle({ inputTokens: 300_000 });
    expect(limiter.tryAcquire(call).ok).toBe(false);

    expect(events.map(({ length }) => length)).toEqual([1, 1, 1, 1]);
    expect(JSON.stringify([events, await limiter.meters(call)])).not.toContain(key.slice(-8));
    const [alert] = events[3];
    expect(alert.key).toBe(alert.scope);
    expect(await left({ ...call, key: alert.key })).toEqual([0.4, 0, 8]);
    await limiter.reset({ key: alert.key });
    expect((await left(call))[0]).toBe(1);
  },
);

test.each(['acme', 'sk', 'skate-shop', 'xai-team'])('the key %s is shown as it is', async (key) => {
  const { limiter } = setUp([{ requests: 1 }]);
  const events = collect(limiter, 'admit');
  await limiter.acquire({ key });
  expect(events[0].key).toBe(key);
});

test.each(['ocp-apim-subscription-key', 'X-Access-Key', 'x-auth-key'])(
  'the value of %s is hashed in events and on disk, and plans still see it',
  async (name) => {
    const path = scratchFile();
    const plan = { name: 'spend', usd: ({ key }) => (key === PLAIN ? 1 : 0), per: 'month' };
    const app = await serve(frameworks[1], { key: keys.header(name), store: fileStore(path), limits: [plan] });
    const events = everyEvent(app.limiter);
    expect((await app.post(undefined, { headers: { [name]: PLAIN } })).status).toBe(200);
    expect(await app.left(PLAIN)).toEqual([0.99972]);
    await app.limiter.close();
    expect(JSON.stringify(events) + readFileSync(path)).not.toContain(PLAIN);
  },
);

describe('spend that release 0.1.0 kept under a secret', () => {
  test('is kept in a state file, from which the secrets go', async () => {
    const path = scratchFile();
    copyFileSync(fixture('secrets-state.txt'), path);
    const first = open(fileStore(path));
    expect([await first.left(by(KNOWN)), await first.left(by(PLAIN))]).toEqual([
      [4, 4400],
      [7, 4700],
    ]);
    await until(() => !readFileSync(path, 'utf8').includes(KNOWN));
    await first.limiter.close();

    // The limiter learns only from the middleware that the other key is a secret, and is used before that each time.
    for (const expected of [6, 5]) {
      const { limiter, left } = open(fileStore(path));
      await limiter.adjust(by(PLAIN), { usd: 1 });
      rateLimit({ limiter, key: keys.header('x-access-key') });
      expect([await left(by(KNOWN)), await left(by(PLAIN))]).toEqual([
        [4, 4400],
        [expected, 4700],
      ]);
      await limiter.close();
      expect(readFileSync(path, 'utf8')).toMatch(/^tokenweir-state 3 /);
      expect(readFileSync(path, 'utf8')).not.toContain(PLAIN);
    }
  });

  test.runIf(hasRedis).each(['ioredis', 'redis'])(
    'is kept in Redis through %s, once, by processes that start together',
    async (kind) => {
      const { port } = await ownServer();
      const admin = connect.ioredis(port);
      const stored = Object.entries(JSON.parse(readFileSync(fixture('secrets-redis.json'), 'utf8')));
      for (const [key, value] of stored) await admin.set(key, Buffer.from(value, 'base64'));
      await admin.mset(...Array.from({ length: 5000 }, (_, index) => [`other:${index}`, '']).flat());
      const start = (options) =>
        open(redisStore(connect[kind](port), { prefix: PREFIX, time: 'limiter', timeout: '10s' }), options);

      const processes = [0, 1, 2].map(() => start({ hashKeys: true }));
      await Promise.all(processes.map(({ limiter }) => limiter.adjust(by(KNOWN), { usd: 1, tokens: 100 })));
      const { limiter, left } = processes[0];
      expect([await left(by(KNOWN)), await left(by(PLAIN))]).toEqual([
        [1, 4100],
        [7, 4700],
      ]);
      expect((await admin.keys('*limit*')).join()).not.toMatch(/0000/);

      const monitor = await admin.monitor();
      onTestFinished(() => monitor.disconnect());
      const commands = [];
      monitor.on('monitor', (_time, args) => commands.push(args.join(' ')));
      await limiter.adjust(by(PLAIN), { usd: 1 });
      expect(await start({ hashKeys: true }).left(by(PLAIN))).toEqual([6, 4700]);
      await admin.echo('done');
      await until(() => commands.includes('echo done'));
      expect(commands.join()).not.toMatch(/0000plain|0000-known|^scan /im);
    },
  );
});
