import { fileStore, memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp } from '../support/limiter.js';
import { scratchFile } from '../support/stores.js';

const trial = { name: 'trial', tokens: 1000, per: 'lifetime' };
const a = { key: 'a' };

describe.each([
  ['memory', () => memoryStore()],
  ['file', () => fileStore(scratchFile())],
])('in the %s store', (_name, create) => {
  test('each limit that has reached maxKeys raises one warning, without the key', () => {
    const limits = [trial, { name: 'models', requests: 100, by: 'model' }];
    const { limiter } = setUp(limits, { store: create(), maxKeys: 2 });
    const warnings = collect(limiter, 'warning');
    const statusOf = (key, model) => limiter.tryAcquire(input(1, { key, model })).status ?? 200;

    expect(['a', 'b', 'third', 'fourth', 'a'].map((key) => statusOf(key, 'm'))).toEqual([200, 200, 503, 503, 200]);
    expect(['n', 'o'].map((model) => statusOf('a', model))).toEqual([200, 503]);
    expect(warnings).toEqual([
      { code: 'store_full', message: expect.stringMatching(/"trial".*maxKeys \(2\)/) },
      { code: 'store_full', message: expect.stringMatching(/"models".*maxKeys \(2\)/) },
    ]);
    expect(JSON.stringify(warnings)).not.toContain('third');
  });

  /** Whether what `action` did to the only place still takes it, years later. */
  async function isKeptAfter(action) {
    const { limiter, clock } = setUp([trial], { store: create(), maxKeys: 1 });
    collect(limiter, 'warning');
    await action(limiter, clock);
    await clock.advance('4000d');
    return !limiter.tryAcquire(input(1, { key: 'b' })).ok;
  }

  test.each([
    ['was refused', (limiter) => limiter.tryAcquire(input(2000, a))],
    ['cancelled its call', (limiter) => limiter.tryAcquire(input(1, a)).lease.cancel()],
    ['cancelled a call that raised an alert', (limiter) => limiter.tryAcquire(input(900, a)).lease.cancel()],
    ['used nothing', (limiter) => limiter.tryAcquire(input(900, a)).lease.settle({ inputTokens: 0, outputTokens: 0 })],
    [
      'had an override that ended',
      (limiter, clock) => limiter.override(a, { limit: 'trial', tokens: 5, until: clock.now() + 1000 }),
    ],
  ])('a lifetime account is forgotten if its caller only %s', async (_what, action) => {
    expect(await isKeptAfter(action)).toBe(false);
  });

  test.each([
    ['one token spent', (limiter) => limiter.adjust(a, { tokens: 1 })],
    ['a grant', (limiter) => limiter.grant(a, { limit: 'trial', id: 'payment', tokens: 1 })],
    ['an override', (limiter) => limiter.override(a, { limit: 'trial', tokens: 0 })],
    ['a call still running', (limiter) => limiter.tryAcquire(input(0, a))],
  ])('a lifetime account is kept with %s', async (_what, action) => {
    expect(await isKeptAfter(action)).toBe(true);
  });
});
