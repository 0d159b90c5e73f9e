import { once } from 'node:events';
import http from 'node:http';
import { pipeline } from 'node:stream/promises';
import express from 'express';
import { rateLimit } from 'tokenweir/express';
import { expect, onTestFinished, test } from 'vitest';
import { seeded } from '../../bench/support/random.js';
import { prices } from '../support/billing-provider.js';
import { behaviours, startFaultyProvider } from '../support/faulty-provider.js';
import { heapUsed } from '../support/heap.js';
import { instrumented, post } from '../support/instrument.js';
import { host, until } from '../support/serve.js';
import { scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';
import { setUpUpstream } from '../support/upstream.js';

/** For each store. `npm run soak` makes that a million in all. */
const REQUESTS = scaled(500, 334_000);
const ROUND = 250;
const CLIENTS = 32;
const SLOTS = 24;
const TOKENS = 1e12;
const TOP_UP = 1000;
const PATH = '/v1/chat/completions';
const WAYS = ['middleware', 'proxy', 'instrument'];
const TENANTS = ['a', 'b', 'c', 'd'];
/** The proxy waits before it retries these, so they are sent while the clock is moving. */
const WAITING = ['busy once', 'dropped once'];
const MIX = [...Object.keys(behaviours).filter((name) => !WAITING.includes(name)), 'whole', 'whole', 'stream'];

const LIMITS = [
  { name: 'credits', usd: 0, per: 'lifetime' },
  { name: 'monthly', tokens: TOKENS, per: 'month' },
  { name: 'slots', by: 'all', concurrency: SLOTS },
];

const micros = (usd) => Math.round(usd * 1e6);

function keptAlive() {
  const agent = new http.Agent({ keepAlive: true });
  onTestFinished(() => agent.destroy());
  return (url, body, options = {}) =>
    http
      .request(url, { method: 'POST', agent, ...options })
      .setHeader('content-type', 'application/json')
      .on('error', () => {})
      .end(JSON.stringify(body));
}

/** A handler that passes on what `call` gives, and tries once more after a failure, as an SDK would. */
const forwarding = (call) => async (req, res) => {
  const { signal } = req.tokenweir;
  const attempt = () => call(req.body, signal).catch(() => ({ status: 502, type: 'text/plain', body: [] }));
  let reply = await attempt();
  if (reply.status >= 429 && !signal.aborted) {
    for await (const _ of reply.body);
    reply = await attempt();
  }
  if (signal.aborted) return void res.end();
  res.writeHead(reply.status, { 'content-type': reply.type });
  await pipeline(reply.body, res).catch(() => {});
};

/** One app with three ways to the provider. On the first, only the middleware sees the call. */
function appFor(limiter, upstream, providerUrl) {
  const limit = (options = {}) => rateLimit({ limiter, key: (req) => req.headers.tenant, ...options });
  const open = keptAlive();
  async function unseen(body, signal) {
    const usage = body.stream ? { stream_options: { include_usage: true } } : {};
    const [reply] = await once(open(providerUrl + PATH, { ...body, ...usage }, { signal }), 'response');
    return { status: reply.statusCode, type: reply.headers['content-type'], body: reply.on('error', () => {}) };
  }
  async function fetched(body, signal) {
    const reply = await post(providerUrl + PATH, body, { signal });
    return { status: reply.status, type: reply.headers.get('content-type'), body: reply.body };
  }
  return express()
    .post(`/middleware${PATH}`, express.json(), limit(), forwarding(unseen))
    .post(`/proxy${PATH}`, limit(), upstream.proxy())
    .post(`/instrument${PATH}`, express.json(), limit({ estimate: false }), forwarding(fetched));
}

test.each(stores.slice(0, 3))(
  '$name store: calls with faults are charged what the provider billed, and leave nothing behind',
  { timeout: 7_200_000 },
  async (store) => {
    const provider = await startFaultyProvider();
    const { limiter, clock } = setUpOn(store)(LIMITS, { prices });
    // Replies with no usage raise a warning, which would be printed.
    limiter.on('warning', () => {});
    const { upstream, elapse } = setUpUpstream([provider], { clock, prices, maxAttempts: 2 });
    instrumented();
    const url = await host(
      Object.assign(http.createServer(appFor(limiter, upstream, provider.url)), { keepAliveTimeout: 0 }),
    );
    const open = keptAlive();

    let sent = 0;
    /** Gives the status, unless the client left. */
    async function request(way, name, tenant) {
      const { cue, leaves } = behaviours[name];
      const { body, arrived, giveCue, forget } = provider.plan(sent++, tenant, behaviours[name]);
      const outgoing = open(`${url}/${way}${PATH}`, body, { headers: { tenant } });
      const [response] = cue === 'arrival' ? [await arrived] : await once(outgoing, 'response');
      const closed = response && new Promise((resolve) => response.on('error', () => {}).on('close', resolve));
      if (cue === 'first bytes') await once(response, 'data');
      if (leaves) outgoing.destroy();
      giveCue();
      response?.resume();
      await closed;
      forget();
      return response?.statusCode;
    }

    /** Each payment is announced twice, as a webhook may be. */
    const pay = (round) =>
      Promise.all(
        [...TENANTS, ...TENANTS].flatMap((key) => [
          limiter.grant({ key }, { limit: 'credits', id: `payment-${round}`, usd: 1 }),
          limiter.grant({ key }, { limit: 'monthly', id: `top-up-${round}`, tokens: TOP_UP }),
        ]),
      );
    const busy = () =>
      [limiter, upstream.limiter].reduce((sum, each) => sum + each.stats().active + each.stats().queued, 0);

    const random = seeded(1);
    const pick = (list) => list[Math.floor(random() * list.length)];
    const rounds = Math.ceil(REQUESTS / ROUND);
    const heaps = [];
    await pay(0);
    for (let round = 1; round <= rounds; round++) {
      for (const way of WAYS) {
        expect(await request(way, 'whole', 'unpaid')).toBe(402);
        expect(await elapse(request(way, WAITING[round % 2], pick(TENANTS)))).toBe(200);
      }
      await clock.advance('1m');
      const caller = async () => {
        while (sent < round * ROUND) await request(pick(WAYS), pick(MIX), pick(TENANTS));
      };
      await Promise.all([...Array.from({ length: CLIENTS }, caller), pay(round)]);
      await until(() => busy() === 0);
      await clock.advance('1m');
      if (round === Math.ceil(rounds / 2) || round === rounds) heaps.push(heapUsed());
    }

    expect(Object.keys(provider.tally).sort()).toEqual(TENANTS);
    for (const key of TENANTS) {
      const { input, output } = provider.tally[key];
      const [credits, monthly, slots] = await limiter.remaining({ key });
      expect({ ...credits, used: micros(credits.used) }).toMatchObject({
        capacity: rounds + 1,
        used: input * prices['gpt-4.1'].input + output * prices['gpt-4.1'].output,
        held: 0,
      });
      expect(monthly).toMatchObject({ capacity: TOKENS + (rounds + 1) * TOP_UP, used: input + output, held: 0 });
      expect(slots.remaining).toBe(SLOTS);
    }
    expect(heaps.at(-1) - heaps[0]).toBeLessThan(5e6);
  },
);
