import { setTimeout as sleep } from 'node:timers/promises';
import { Controller } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern } from '@nestjs/microservices';
import { firstValueFrom } from 'rxjs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { prices } from '../support/billing-provider.js';
import { nests, startNest } from '../support/nest.js';
import { until } from '../support/serve.js';

const CALLING_ROUTES = ['promise', 'observable', 'res', 'file', 'events', 'prepared'];

const summaryOf = ({ status, headers, json }) => ({
  status,
  hasRetryAfter: headers['retry-after'] > 0,
  type: headers['content-type'],
  limit: json().error.limit,
});
const refusal = (status, limit) => ({ status, hasRetryAfter: true, type: 'application/json; charset=utf-8', limit });

describe.each(Object.entries(nests))('Nest %s', (_version, nest) => {
  const budget = (usd) => ({ limits: [{ name: 'spend', usd, per: 'month' }], store: nest.memoryStore(), prices });
  const perHour = (requests) => ({ limits: [{ name: 'user', requests, per: '1h' }] });
  const instrumented = () => onTestFinished(nest.instrument());

  function throughUpstream({ url }) {
    const targets = [{ name: 'provider', baseURL: `${url}/v1`, apiKey: false }];
    const upstream = nest.createUpstream({ targets, caller: 'context', prices });
    onTestFinished(() => upstream.close());
    return upstream.fetch;
  }

  describe.each(['Express', 'Fastify'])('on %s', (platform) => {
    const start = (options, rest = undefined) => startNest(nest, platform, options, rest);

    async function statusesOf(app, paths, user = undefined) {
      const statuses = [];
      for (const path of paths) statuses.push((await app.get(path, user)).status);
      return statuses;
    }

    test.each([
      ['the default watching', {}, () => {}, undefined],
      ['instrument()', { estimate: false }, instrumented, undefined],
      ['upstream.fetch', {}, () => {}, throughUpstream],
    ])("under %s, each user is charged the provider's bill", async (_name, options, prepare, fetchFor) => {
      prepare();
      const app = await start({ ...budget(100), ...options }, { fetchFor });
      const charges = app.followCharges();
      const replies = await Promise.all(CALLING_ROUTES.map((route, index) => app.ask(route, `tenant-${index}`)));
      expect(replies.map(({ bytes }) => String(bytes))).toEqual(
        CALLING_ROUTES.map(() => expect.stringContaining('Hello')),
      );
      expect({ charges: await charges(), logged: app.logged }).toEqual({ charges: app.provider.bills, logged: [] });
    });

    test("a refusal goes by the guard's user, and past the app's own filter and interceptor", async () => {
      const app = await start(perHour(1), { hasOwnParts: true });
      const first = await app.get('/plain');
      expect(first.json()).toEqual({ data: { done: true } });
      expect(first.headers['x-ratelimit-remaining-requests']).toBe('0');
      for (const path of ['/plain', '/moved', '/count/1']) {
        expect(summaryOf(await app.get(path))).toEqual(refusal(429, 'user'));
      }
      expect((await app.get('/plain', 'another')).status).toBe(200);
      expect({ handled: app.world.handled, logged: app.logged }).toEqual({ handled: 2, logged: [] });
    });

    test('a request that a guard turns away takes nothing', async () => {
      const app = await start({ ...perHour(1), key: 'everyone' });
      expect(await statusesOf(app, ['/plain', '/count/1'], null)).toEqual([401, 401]);
      expect(await statusesOf(app, ['/plain', '/plain'])).toEqual([200, 429]);
    });

    test("a refused call that an SDK has wrapped is answered as a refusal, despite the app's filter", async () => {
      instrumented();
      const app = await start({ ...budget(1), estimate: false }, { hasOwnParts: true });
      await app.limiter.adjust({ key: 'tenant-1' }, { usd: 1 });
      for (const route of ['promise', 'observable', 'res', 'events', 'prepared']) {
        expect({ route, ...summaryOf(await app.ask(route)) }).toEqual({ route, ...refusal(402, 'spend') });
      }
      expect((await app.get('/broken')).json()).toEqual({ caught: 'Error' });
      expect({ calls: app.provider.calls, logged: app.logged }).toEqual({ calls: [], logged: [] });
    });

    test("what onRefused throws reaches the app's filter", async () => {
      const onRefused = (error) => Promise.reject(error);
      const app = await start({ ...perHour(1), onRefused }, { hasOwnParts: true });
      await app.get('/plain');
      for (const path of ['/plain', '/count/1']) expect((await app.get(path)).json()).toEqual({ caught: 'LimitError' });
    });

    test("a class's limits are shared by its methods, and stack with the module's and a method's", async () => {
      const app = await start(perHour(4));
      const limitAt = async (path) => (await app.get(path)).json().error.limit;
      expect(await statusesOf(app, ['/reports/yearly', '/reports/daily'])).toEqual([200, 200]);
      expect(await limitAt('/reports/yearly')).toBe('yearly');
      expect(await statusesOf(app, ['/reports/daily'])).toEqual([200]);
      expect(await limitAt('/reports/daily')).toBe('reports');
      expect(await statusesOf(app, ['/plain', '/plain', '/reports/status'])).toEqual([200, 429, 200]);
      expect(app.logged).toEqual([]);
    });

    test('a skipped class is unlimited, but for a method with limits of its own', async () => {
      const app = await start({ limits: [] });
      const paths = ['/open/health', '/open/health', '/open/trial', '/open/trial'];
      expect(await statusesOf(app, paths, null)).toEqual([200, 200, 200, 429]);
      expect(app.logged).toEqual([]);
    });

    test('a handler reports its usage to @CurrentLease()', async () => {
      const app = await start(budget(100));
      const charges = app.followCharges();
      await app.start('/reported', 'ann', {}).whole();
      expect(await charges()).toEqual({ ann: { input: 70, output: 7, micros: 196 } });
    });

    test('a client that leaves frees its slot, or its place in the queue', async () => {
      const app = await start({ limits: [{ concurrency: 1 }], clock: nest.fakeClock() });
      const running = app.start('/endless');
      await until(() => app.world.handled === 1);
      const waiting = [app.start('/plain'), app.start('/count/1')];
      await until(() => app.limiter.stats().queued === 2);
      for (const each of waiting) each.leave();
      await until(() => app.limiter.stats().queued === 0);
      running.leave();
      await app.idle();
      expect({ handled: app.world.handled, logged: app.logged }).toEqual({ handled: 1, logged: [] });
    });

    describe('an @Sse() route', () => {
      /** Nest sends a stream's headers from a real timer, so the wait has to be real too. */
      async function startWaiting(path) {
        const clock = nest.fakeClock();
        const app = await start({ limits: [{ name: 'slots', concurrency: 1 }], clock });
        const lease = await app.limiter.acquire({ key: 'tenant-1' });
        const reply = app.start(path).whole();
        await until(() => app.limiter.stats().queued === 1);
        await sleep(20);
        return { app, clock, lease, reply };
      }

      test('that is refused after a wait has the status of its refusal', async () => {
        const { app, clock, reply } = await startWaiting('/count/1');
        await clock.advance(30_000);
        expect(summaryOf(await reply)).toEqual(refusal(429, 'slots'));
        expect({ handled: app.world.handled, logged: app.logged }).toEqual({ handled: 0, logged: [] });
      });

      test.each([
        ['/count/7', 200, 'data: 7'],
        ['/count/seven', 400, 'numeric string'],
        ['/count/0', 404, 'Not Found'],
      ])('that is admitted after a wait answers %s with its own %i', async (path, expected, text) => {
        const { lease, reply } = await startWaiting(path);
        lease.cancel();
        const { status, bytes } = await reply;
        expect({ status, body: String(bytes) }).toEqual({ status: expected, body: expect.stringContaining(text) });
      });

      test('tells of a later refusal in an error event', async () => {
        instrumented();
        const app = await start({ ...budget(1), estimate: false });
        await app.limiter.adjust({ key: 'tenant-1' }, { usd: 1 });
        const { status, bytes } = await app.ask('twice');
        expect({ status, body: String(bytes), logged: app.logged }).toEqual({
          status: 200,
          body: expect.stringMatching(/data: Thinking\n\nevent: error\n.*data: [^\n]*spend/s),
          logged: [],
        });
      });
    });
  });

  test('a stream with no events opens all the same, and ends when its client leaves', async () => {
    async function headOn(platform) {
      const app = await startNest(nest, platform, { limits: [{ requests: 5, concurrency: 1 }] });
      const stream = app.start('/quiet');
      const { headers } = await stream.head;
      stream.leave();
      await until(() => app.world.handled === 1);
      await app.idle();
      return { type: headers['content-type'], limit: headers['x-ratelimit-limit-requests'] };
    }
    const head = { type: 'text/event-stream', limit: '5' };
    expect(await Promise.all(['Express', 'Fastify'].map(headOn))).toEqual([head, head]);
  });

  test("an upload reaches its interceptor whole, and its handler's call is charged", async () => {
    const app = await startNest(nest, 'Express', budget(100));
    const charges = app.followCharges();
    const body = new FormData();
    body.set('question', 'tenant-1');
    body.set('file', new Blob([Buffer.alloc(300_000)]), 'scan.bin');
    const reply = await fetch(`${app.url}/ask/upload`, { method: 'POST', headers: { user: 'tenant-1' }, body });
    expect(await reply.json()).toEqual({ answer: 'Hello', bytes: 300_000 });
    expect({ charges: await charges(), logged: app.logged }).toEqual({ charges: app.provider.bills, logged: [] });
  });

  test("Fastify's injected requests are charged and refused like any others", async () => {
    const app = await startNest(nest, 'Fastify', { prices, limits: [{ requests: 1, tokens: 100_000, per: '1h' }] });
    const charges = app.followCharges();
    const request = {
      method: 'POST',
      url: '/ask/promise',
      headers: { user: 'tenant-1' },
      body: { question: 'tenant-1' },
    };
    const statuses = [(await app.app.inject(request)).statusCode, (await app.app.inject(request)).statusCode];
    expect({ statuses, charges: await charges(), logged: app.logged }).toEqual({
      statuses: [201, 429],
      charges: app.provider.bills,
      logged: [],
    });
  });

  describe('the module', () => {
    const QUIET = { logger: false, abortOnError: false };
    const contextFor = (tokenweir) => nest.NestFactory.createApplicationContext(nest.appModule(tokenweir, {}), QUIET);

    test("takes options from a factory, and gives services a limiter that knows the routes' limits", async () => {
      const settings = { module: class {}, providers: [{ provide: 'cap', useValue: 9 }], exports: ['cap'] };
      const useFactory = async (requests) => perHour(requests);
      const app = await contextFor(
        nest.TokenweirModule.forRootAsync({ imports: [settings], inject: ['cap'], useFactory }),
      );
      const rows = await app.get(nest.ChatService).limiter.remaining({ key: 'ann' });
      await app.close();
      expect(Object.fromEntries(rows.map(({ limit, remaining }) => [limit, remaining]))).toEqual({
        user: 9,
        reports: 3,
        yearly: 1,
        trial: 1,
      });
    });

    test('closes a limiter that it has made, and no other', async () => {
      const given = nest.createLimiter(perHour(1));
      onTestFinished(() => given.close());
      async function isOpenAfter(options) {
        const app = await contextFor(nest.TokenweirModule.forRoot(options));
        const limiter = app.get(nest.Limiter);
        await app.close();
        return limiter.tryAcquire({ key: 'ann' }).ok;
      }
      const isOpen = { made: await isOpenAfter(perHour(1)), given: await isOpenAfter({ limiter: given }) };
      expect(isOpen).toEqual({ made: false, given: true });
    });

    test('throws on bad options before it serves anything', async () => {
      const startWith = (options) => contextFor(nest.TokenweirModule.forRoot(options));
      expect(() => nest.RateLimit({ limit: 5 })).toThrow(/limit/);
      await expect(startWith({ ...perHour(1), key: 'x-api-key' })).rejects.toThrow(/keys\.header/);
      await expect(startWith({ limits: [{ name: 'reports', requests: 1 }] })).rejects.toThrow(/name.*reports/);
    });
  });
});

test("a microservice's messages pass through", async () => {
  const { NestFactory, TokenweirModule } = nests[12];
  class Doubler {
    double(number) {
      return number * 2;
    }
  }
  Controller()(Doubler);
  MessagePattern('double')(Doubler.prototype, 'double', Object.getOwnPropertyDescriptor(Doubler.prototype, 'double'));
  const imports = [TokenweirModule.forRoot({ limits: [{ requests: 1, per: '1h' }] })];
  const service = await NestFactory.createMicroservice(
    { module: class {}, imports, controllers: [Doubler] },
    { logger: false, options: { host: '127.0.0.1', port: 0 } },
  );
  onTestFinished(() => service.close());
  await service.listen();
  const client = ClientProxyFactory.create({ options: { host: '127.0.0.1', port: service.unwrap().address().port } });
  onTestFinished(() => client.close());
  const double = (number) => firstValueFrom(client.send('double', number));
  expect(await Promise.all([1, 2].map(double))).toEqual([2, 4]);
});
