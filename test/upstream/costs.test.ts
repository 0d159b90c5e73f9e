import http from 'node:http';
import express from 'express';
import { memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { gateways, startGateway } from '../support/gateway.js';
import { collect, leftOf, setUp } from '../support/limiter.js';
import { host, send, until } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const budget = { usd: 1, per: 'month' };
/** It costs $0.01 at the list's price. */
const reply = { ...chatReply(1000, 1000), model: 'gpt-4.1' };
const answers = () => [200, reply];

describe("a target's discount", () => {
  async function charged(providers, options = {}) {
    const { ask, upstream, clock } = setUpUpstream(providers, options);
    const { limiter, left } = setUp([budget], { ...options, clock, store: memoryStore() });
    const settled = collect(limiter, 'settle');
    const ofTargets = collect(upstream.limiter, 'settle');
    await limiter.run({ estimate: false }, (lease) => ask({}, {}, upstream.fetchFor(lease)));
    return { left: await left(), event: settled[0].usd, target: ofTargets.at(-1).usd };
  }
  const discounted = async (script) => ({ ...(await startProvider(script)), own: { discount: 0.2 } });

  test("comes off the caller's charge, the target's, and their events", async () => {
    expect(await charged([await discounted(answers)])).toEqual({ left: [0.992], event: 0.008, target: 0.008 });
  });

  test('is that of the target that served', async () => {
    const providers = [await discounted(() => [503, {}]), await startProvider(answers)];
    expect(await charged(providers)).toEqual({ left: [0.99], event: 0.01, target: 0.01 });
  });

  test("leaves a stated cost and the user's own prices alone", async () => {
    const stated = await discounted(() => [200, { ...reply, usage: { ...reply.usage, cost: 0.05 } }]);
    const prices = { 'gpt-4.1': { input: 10, output: 10 } };
    expect({
      stated: (await charged([stated])).event,
      own: (await charged([await discounted(answers)], { prices })).event,
    }).toEqual({ stated: 0.05, own: 0.02 });
  });

  test('comes off the hold, so a budget pays for a larger cap', async () => {
    const capAt = async (discount) => {
      const provider = await startProvider();
      const { ask, upstream } = setUpUpstream([provider], { target: { discount } });
      const { limiter } = setUp([{ usd: 0.1, per: 'month' }], { store: memoryStore() });
      await limiter.run({ estimate: false }, (lease) => ask({ max_tokens: 20_000 }, {}, upstream.fetchFor(lease)));
      return provider.calls[0].body.max_tokens;
    };
    expect({ list: await capAt(0), half: await capAt(0.5) }).toEqual({ list: 8192, half: 20_000 });
  });

  test.each(['returns', 'reports'])('stays if the handler %s the same usage', async (how) => {
    const { ask, upstream, clock } = setUpUpstream([await discounted(answers)]);
    const { limiter } = setUp([budget], { clock, store: memoryStore() });
    const app = express().use(express.json(), rateLimit({ limiter, key: () => 'a' }), async (req, res) => {
      const answer = await (await ask({}, {}, upstream.fetchFor(req.tokenweir))).json();
      if (how === 'reports') req.tokenweir.settle(answer);
      res.json(answer);
    });
    await send(`${await host(http.createServer(app))}/v1/chat/completions`, chatRequest()).whole();
    await until(() => limiter.stats().active === 0);
    expect(await leftOf(limiter, { key: 'a' })).toEqual([0.992]);
  });

  test.each([1, 20, -0.1, '0.2', Number.NaN])('cannot be %j', (discount) => {
    expect(() => setUpUpstream([{ url: 'http://127.0.0.1', own: { discount } }])).toThrow(/targets\[0\].discount must/);
  });
});

describe('x-tokenweir-cost-usd', () => {
  async function costFor({ gateway = gateways[0], script = answers, body, path, ...settings }) {
    const options = { usdHeaders: true };
    const app = await startGateway(gateway, [await startProvider(script)], { limits: [budget], options, ...settings });
    return (await app.post(body, path && { path })).headers['x-tokenweir-cost-usd'];
  }

  test.each(gateways)("has the discount and the markup of the caller's limit, on $name", async (gateway) => {
    const limits = [
      { ...budget, by: 'all', markup: 3 },
      { ...budget, markup: 1.5 },
    ];
    expect(await costFor({ gateway, limits, target: { discount: 0.2 } })).toBe('0.012');
  });

  test.each([
    ['with no limit on money', { limits: [{ requests: 5 }] }, '0.01'],
    ['with only a shared one', { limits: [{ ...budget, by: 'all', markup: 2 }] }, '0.02'],
    ['of a tiny call', { script: () => [200, { ...chatReply(1, 0), model: 'gpt-4.1-nano' }] }, '0.0000001'],
    ['without usdHeaders', { options: {} }, undefined],
    ['of an error', { script: () => [400, {}] }, undefined],
    ['of a stream', { script: () => undefined, body: chatRequest('hi', { stream: true }) }, undefined],
    [
      'of a background response, which is not known yet',
      {
        script: () => [200, { id: 'resp_cost', status: 'queued' }],
        path: '/v1/responses',
        body: { model: 'gpt-4.1', input: 'hi', background: true },
      },
      undefined,
    ],
  ])('%s', async (_name, settings, expected) => {
    expect(await costFor(settings)).toBe(expected);
  });
});
