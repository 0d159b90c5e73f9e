import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { input, track } from '../support/limiter.js';
import { until } from '../support/serve.js';
import { scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';

describe.each(stores)('$name store', (store) => {
  const setUp = setUpOn(store);

  test('a bucket refills continuously, up to its burst', async () => {
    const { limiter, clock, left } = setUp([{ requests: 60, burst: { requests: 2 } }]);
    await limiter.acquire();
    await limiter.acquire();
    expect(await limiter.tryAcquire()).toMatchObject({ ok: false, code: 'rate_limit_exceeded', retryAfterMs: 1000 });
    await clock.advance(999);
    expect(await left()).toEqual([0]);
    await clock.advance(1);
    expect(await left()).toEqual([1]);
    await clock.advance('1h');
    expect(await limiter.remaining()).toEqual([
      { limit: 'limit-1', unit: 'requests', capacity: 2, used: 0, held: 0, remaining: 2, credit: 0, resetMs: 0 },
    ]);
  });

  test('a sliding window returns each charge one period later', async () => {
    const { limiter, clock, left } = setUp([{ tokens: 1000, window: 'sliding' }]);
    await limiter.acquire(input(600));
    await clock.advance('20s');
    await limiter.acquire(input(400));
    expect(await limiter.tryAcquire(input(100))).toMatchObject({ retryAfterMs: 40_000 });
    expect(await limiter.tryAcquire(input(700))).toMatchObject({ retryAfterMs: 60_000 });
    await clock.advance(39_999);
    expect(await left()).toEqual([0]);
    await clock.advance(1);
    expect(await left()).toEqual([600]);
  });

  test('each unit counts its own part of a call', async () => {
    const { limiter, left } = setUp([
      { requests: 9, tokens: 900, inputTokens: 900, outputTokens: 900, concurrency: 9 },
    ]);
    const lease = await limiter.acquire({ inputTokens: 100, maxOutputTokens: 200 });
    expect(await left()).toEqual([8, 600, 800, 700, 8]);
    lease.settle({ inputTokens: 90, outputTokens: 50 });
    expect(await left()).toEqual([8, 760, 810, 850, 9]);
  });

  test('parallel calls never overshoot', async () => {
    const { limiter } = setUp([{ tokens: 1000 }]);
    const call = { inputTokens: 100, maxOutputTokens: 200 };
    const attempts = await Promise.all(Array.from({ length: 50 }, () => limiter.tryAcquire(call)));
    expect(attempts.filter(({ ok }) => ok)).toHaveLength(3);
  });

  test('a call takes from every limit or from none', async () => {
    const { limiter, left } = setUp([{ requests: 100 }, { requests: 10, per: '1s' }]);
    await Promise.all(Array.from({ length: 100 }, () => limiter.tryAcquire()));
    expect(await left()).toEqual([90, 0]);
  });

  test('a hold does not drain, and is trimmed to its limit and to a quarter of a shared one', async () => {
    const { limiter, clock, left } = setUp([{ tokens: 1000 }, { by: 'all', tokens: 2000 }]);
    await limiter.acquire({ inputTokens: 100, maxOutputTokens: 32_000 });
    expect(await left()).toEqual([0, 1400]);
    await clock.advance('1m');
    expect(await left()).toEqual([100, 1500]);
    expect(await limiter.tryAcquire(input(500))).toMatchObject({ code: 'rate_limit_exceeded', retryAfterMs: 1000 });
  });

  test('use beyond the hold is debt, and a spent limit refuses even a call of 0 tokens', async () => {
    const { limiter, clock } = setUp([{ tokens: 600 }]);
    (await limiter.acquire(input(10))).settle({ inputTokens: 10, outputTokens: 1190 });
    expect(await limiter.tryAcquire(input(0))).toMatchObject({ ok: false, retryAfterMs: 60_100 });
    await clock.advance(60_100);
    expect(await limiter.tryAcquire(input(0))).toMatchObject({ ok: true });
  });

  describe.each(['bucket', 'sliding'])('refunds on a %s', (window) => {
    test.each([input(900), { inputTokens: 0, maxOutputTokens: 900 }])('never create capacity: %o', async (call) => {
      const { limiter, clock, left } = setUp([{ tokens: 1000, window }]);
      const old = await limiter.acquire(call);
      await clock.advance('1m');
      await limiter.acquire(input(100));
      old.settle({ inputTokens: 0, outputTokens: 0 });
      old.settle({ inputTokens: 0, outputTokens: 0 });
      expect(await left()).toEqual([900]);
    });

    test('are whole while the meter has stayed busy, in any order', async () => {
      const { limiter, clock, left } = setUp([{ requests: 60, tokens: 6000, window }]);
      await limiter.acquire(input(3000));
      const leases = [await limiter.acquire(input(500)), await limiter.acquire(input(500))];
      await clock.advance('1s');
      for (const lease of leases.reverse()) lease.cancel();
      expect(await left()).toEqual(window === 'bucket' ? [59, 3100] : [59, 3000]);
    });
  });

  test('chargeCap charges the whole cap and returns none of it', async () => {
    const { limiter, left } = setUp([{ by: 'all', tokens: 1000, chargeCap: true }]);
    (await limiter.acquire({ inputTokens: 100, maxOutputTokens: 500 })).settle({ inputTokens: 80, outputTokens: 5 });
    expect(await left()).toEqual([420]);
  });

  test('countCached: false leaves cache reads out', async () => {
    const { limiter, left } = setUp([{ tokens: 20_000, countCached: false }, { tokens: 20_000 }]);
    (await limiter.acquire(input(10_000))).settle({ inputTokens: 10_000, cacheReadTokens: 8000 });
    expect(await left()).toEqual([18_000, 10_000]);
  });

  test('by and when choose the meters', async () => {
    const { limiter, left } = setUp([
      { requests: 10, by: 'project' },
      { requests: 20, by: ['key', 'model'] },
      { requests: 30, by: 'all', when: { model: ['gpt-4.1*', 'claude-sonnet-4-*'], plan: 'free' } },
    ]);
    await limiter.acquire({ key: 'a', model: 'openai/GPT-4.1-2025-04-14', labels: { project: 'p', plan: 'free' } });
    await limiter.acquire({ key: 'b', model: 'gpt-4-1' });
    expect(await left({ key: 'a', model: 'gpt-4.1', labels: { project: 'p' } })).toEqual([9, 19]);
    expect(await left({ key: 'c', model: 'claude-sonnet-4.5', labels: { plan: 'free' } })).toEqual([9, 20, 29]);
    expect(await left({ key: 'a', model: 'gpt-4-1106', labels: { project: 'q', plan: 'free' } })).toEqual([10, 20]);
  });

  test('amounts may be functions of the call', async () => {
    const plans = { free: 1, pro: 5, suspended: 0, internal: Infinity };
    const { limiter, left } = setUp([{ requests: ({ labels }) => plans[labels.plan] }]);
    const on = (plan) => ({ key: 'a', labels: { plan } });
    await limiter.acquire(on('free'));
    expect([await left(on('free')), await left(on('pro')), await left(on('internal'))]).toEqual([[0], [4], []]);
    expect(await limiter.tryAcquire(on('suspended'))).toMatchObject({ code: 'request_too_large' });
    await expect(limiter.acquire(on('unheard of'))).rejects.toThrow(/requests function of limit "limit-1"/);
  });

  test('a 31-day limit is still spent a moment later, and on day 30', async () => {
    const { limiter, clock } = setUp([{ requests: 1, per: '31d', window: 'sliding' }]);
    (await limiter.acquire()).settle();
    for (const step of [50, '30d']) {
      await clock.advance(step);
      expect(await limiter.tryAcquire()).toMatchObject({ ok: false });
    }
  });

  describe('a lease with several calls', () => {
    test('the first extend takes over the reservation, a second has its own, and neither takes a request or a slot', async () => {
      const { limiter, left } = setUp([{ requests: 5, tokens: 1000, concurrency: 1 }]);
      const lease = await limiter.acquire({ inputTokens: 100, maxOutputTokens: 200 });
      await lease.extend({ inputTokens: 50, maxOutputTokens: 150 });
      expect(await left()).toEqual([4, 700, 0]);
      await lease.extend({ inputTokens: 50, maxOutputTokens: 150 });
      expect(await left()).toEqual([4, 500, 0]);
      lease.add({ inputTokens: 50, outputTokens: 10 });
      lease.add({ inputTokens: 50, outputTokens: 20 });
      lease.settle();
      expect(await left()).toEqual([4, 870, 1]);
    });

    test("extend waits for another lease's hold, and fails at once if it can never fit", async () => {
      const { limiter, left } = setUp([{ tokens: 1000 }]);
      const lease = await limiter.acquire(input(10));
      const other = await limiter.acquire({ maxOutputTokens: 900 });
      await expect(lease.extend(input(5000))).rejects.toMatchObject({ status: 413 });
      const extension = lease.extend(input(500));
      // The lease has given back the room that the call did not fit.
      expect(await left()).toEqual([100]);
      other.settle({ outputTokens: 100 });
      await extension;
      expect(await left()).toEqual([400]);
    });

    test.each([{}, { signal: new AbortController().signal }])(
      'cancel takes a waiting extend out of the queue, with %o',
      async (rest) => {
        const { limiter, left } = setUp([{ tokens: 1000 }]);
        const lease = await limiter.acquire(input(10));
        await limiter.acquire({ maxOutputTokens: 900 });
        const extension = track(lease.extend(input(500, rest)));
        await left();
        lease.cancel();
        await vi.waitUntil(() => extension.state !== 'waiting');
        expect(extension.value.name).toBe('AbortError');
        expect([await left(), (await limiter.tryAcquire(input(100))).ok]).toEqual([[100], true]);
      },
    );

    test('cancel also ends an extend that a remote store has yet to answer', async () => {
      const { limiter, left } = setUp([{ tokens: 1000 }]);
      const lease = await limiter.acquire(input(10));
      await limiter.acquire({ maxOutputTokens: 900 });
      const extension = lease.extend(input(110));
      lease.cancel();
      await expect(extension).rejects.toMatchObject({ name: 'AbortError' });
      expect(await left()).toEqual([100]);
    });

    test('a waiting extend outlives settle, and a cancel after that', async () => {
      const { limiter, left } = setUp([{ tokens: 1000 }]);
      const lease = await limiter.acquire(input(10));
      const other = await limiter.acquire({ maxOutputTokens: 900 });
      const extension = lease.extend(input(500));
      await left();
      lease.settle({ inputTokens: 10 });
      lease.cancel();
      other.cancel();
      await extension;
      expect(await left()).toEqual([990]);
    });

    test('a call that waits keeps nothing of its first reservation, so two leases do not hold each other up', async () => {
      const { limiter } = setUp([{ tokens: 1000 }]);
      const leases = [await limiter.acquire({ maxOutputTokens: 500 }), await limiter.acquire({ maxOutputTokens: 500 })];
      const extendAndSettle = async (lease) => {
        await lease.extend({ maxOutputTokens: 700 });
        lease.settle({ inputTokens: 0, outputTokens: 10 });
      };
      await Promise.all(leases.map(extendAndSettle));
      expect(limiter.stats()).toMatchObject({ refused: 0, active: 0 });
    });

    test("a call to another model leaves the first call's room alone, unless it would have to wait", async () => {
      const { limiter, left } = setUp([{ tokens: 1000 }]);
      const lease = await limiter.acquire({ model: 'a', maxOutputTokens: 600 });
      await lease.extend({ model: 'b', maxOutputTokens: 100 });
      expect(await left()).toEqual([300]);
      await lease.extend({ model: 'c', maxOutputTokens: 500 });
      expect(await left()).toEqual([400]);
    });

    test("calls that wait for each other's holds are refused at maxWait", async () => {
      const { limiter, clock } = setUp([{ tokens: 1000 }]);
      const lease = await limiter.acquire({ maxOutputTokens: 600 });
      await lease.extend({ maxOutputTokens: 600 });
      const second = track(lease.extend({ maxOutputTokens: 600, maxWait: '5s' }));
      await until(async () => second.state !== 'waiting' || (await clock.advance('1s')));
      expect(second.value).toMatchObject({ status: 429 });
    });

    test("each call counts against its own model's limits, even after the lease has ended", async () => {
      const { limiter, left } = setUp([{ by: 'model', tokens: 1000 }, { tokens: 1000 }]);
      const lease = await limiter.acquire(input(100, { model: 'a' }));
      await lease.extend(input(200, { model: 'b' }));
      lease.add({ inputTokens: 150 });
      lease.cancel();
      lease.add({ model: 'c', inputTokens: 5 });
      expect(await Promise.all(['a', 'b', 'c'].map((model) => left({ model })))).toEqual([
        [1000, 845],
        [850, 845],
        [995, 845],
      ]);
    });
  });

  test.each(['bucket', 'sliding'])('property: a %s never admits more than its amount allows', async (window) => {
    const step = fc.record({ wait: fc.nat(20_000), tokens: fc.nat(600), real: fc.nat(100), endsAfter: fc.nat(5) });
    const property = fc.asyncProperty(fc.array(step, { maxLength: 40, size: 'max' }), async (steps) => {
      const { limiter, clock } = setUp([{ tokens: 1000, window }]);
      const admitted = [];
      for (const [index, { wait, tokens, real, endsAfter }] of steps.entries()) {
        await clock.advance(wait);
        for (const call of admitted) if (call.endsAt === index) call.lease.settle({ inputTokens: call.used });
        const { lease } = await limiter.tryAcquire(input(tokens));
        const used = Math.floor((tokens * real) / 100);
        if (lease) admitted.push({ lease, at: clock.now(), used, endsAt: index + 1 + endsAfter });
      }
      for (const [index, first] of admitted.entries()) {
        let used = 0;
        for (const { at, used: more } of admitted.slice(index)) {
          used += more;
          if (window === 'bucket') expect(used).toBeLessThanOrEqual(1000 + (at - first.at) / 60 + 1e-6);
          else if (at - first.at < 60_000) expect(used).toBeLessThanOrEqual(1000);
        }
      }
    });
    await fc.assert(property, { seed: 1, numRuns: scaled(12, 60) });
  });
});
