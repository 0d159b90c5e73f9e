import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { serve } from '../support/serve.js';

const prices = { flat: { input: 1000, output: 1000 } };
const credits = { name: 'credits', usd: 0, per: 'lifetime', markup: 2 };
const company = { name: 'company', by: 'all', usd: 2, per: 'month' };
const handler = () => ({ body: { ...chatReply(10, 90), model: 'flat' } });
const request = chatRequest('hi', { model: 'flat', max_tokens: 300 });
const about = (word, { headers }) =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => name.includes(word)));

describe.each(policyFrameworks)('$name', (framework) => {
  const start = (limits, options = {}) =>
    serve(framework, { limits, prices, store: memoryStore(), key: () => 'a', ...options }, { handler });

  test('a balance is 402 with no Retry-After until it is paid, and its own dollars are in the headers', async () => {
    const app = await start([credits, company], { usdHeaders: true });
    const unpaid = await app.post(request);
    expect([unpaid.status, about('retry-after', unpaid)]).toEqual([402, {}]);
    expect(about('usd', unpaid)).toEqual({ 'x-ratelimit-limit-usd': '0', 'x-ratelimit-remaining-usd': '0' });

    await app.limiter.grant({ key: 'a' }, { limit: 'credits', id: 1, usd: 5 });
    await app.post(request);
    await app.idle();
    expect(about('usd', await app.post(request))).toEqual({
      'x-ratelimit-limit-usd': '5',
      'x-ratelimit-remaining-usd': '4.8',
    });
  });

  test('a monthly plan also says when it resets, even with the other headers off', async () => {
    const app = await start([{ usd: 5, requests: 5, per: 'month' }], { usdHeaders: true, headers: false });
    expect(Object.keys(about('ratelimit', await app.post(request))).sort()).toEqual(
      ['limit', 'remaining', 'reset'].map((part) => `x-ratelimit-${part}-usd`),
    );
  });

  test.each([
    ['by default', [{ usd: 5, per: 'month' }], {}],
    [
      'for shared budgets',
      [company, { usd: 5, per: 'month', by: 'team' }],
      { usdHeaders: true, labels: () => ({ team: 'x' }) },
    ],
  ])('no dollars are sent %s', async (_name, limits, options) => {
    const response = await (await start(limits, options)).post(request);
    expect([response.status, about('usd', response)]).toEqual([200, {}]);
  });

  test('headers give a lifetime no reset and no window', async () => {
    const app = await start([{ name: 'trial', requests: 3, per: 'lifetime' }], { headers: 'ietf' });
    expect(about('ratelimit', await app.post(request))).toEqual({
      'x-ratelimit-limit-requests': '3',
      'x-ratelimit-remaining-requests': '2',
      'ratelimit-policy': '"trial";q=3',
      ratelimit: '"trial";r=2;a=2',
    });
  });

  test('a large upload is served from credits that this process has not seen, and charged once', async () => {
    const limits = [{ name: 'credits', requests: 0, per: 'lifetime' }];
    const app = await start(limits);
    await app.limiter.grant({ key: 'a' }, { limit: 'credits', id: 1, requests: 2 });
    app.limiter.setLimits(limits);
    const { status } = await app.post({ ...request, padding: ' '.repeat(2_000_000) });
    await app.idle();
    expect([status, await app.limiter.remaining({ key: 'a' })]).toMatchObject([200, [{ used: 1 }]]);
  });
});
