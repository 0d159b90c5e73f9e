import { memoryStore } from 'tokenweir';
import { expect, test } from 'vitest';
import { collect, input, setUp } from '../support/limiter.js';

test('a store that fails raises one warning for each outage, however many there are', async () => {
  const store = memoryStore();
  store.reserve = () => {
    throw new Error('It is down.');
  };
  const { limiter, clock } = setUp([{ requests: 10 }], { store });
  const warnings = collect(limiter, 'warning');
  for (let outage = 0; outage < 150; outage++) {
    for (let minute = 0; minute < 30; minute += 5) {
      limiter.tryAcquire();
      await clock.advance('5m');
    }
    await clock.advance('1h');
  }
  expect(warnings).toHaveLength(150);
  expect(warnings[0].message).toMatch(/calls get 503.*Check the store.*It is down/);
});

test('a warning about the set-up is raised once, however long the process runs', async () => {
  const { limiter, clock } = setUp([{ usd: 1000, per: '1h' }]);
  const warnings = collect(limiter, 'warning');
  for (let day = 0; day < 3; day++) {
    (await limiter.acquire(input(10, { model: 'our-own-model' }))).settle();
    await clock.advance('1d');
  }
  expect(warnings).toMatchObject([{ code: 'unpriced_model' }]);
});
