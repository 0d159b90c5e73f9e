import { readFileSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { createLimiter, fakeClock, fileStore, memoryStore } from 'tokenweir';
import { expect, test } from 'vitest';
import { leftOf } from '../support/limiter.js';
import { scratchFile } from '../support/stores.js';

test('fuzz: a damaged state file opens with all its spend, or is refused and left as it was', async () => {
  const path = scratchFile();
  const limits = [{ name: 'credits', tokens: 100, per: 'lifetime' }];
  const open = () => createLimiter({ limits, clock: fakeClock(), store: fileStore(path) });
  const keys = ['a', '__proto__', '"\n\u2028', '\ud800'];
  const first = open();
  for (const key of keys) {
    await first.grant({ key }, { limit: 'credits', id: 'payment', tokens: 50 });
    await first.adjust({ key }, { tokens: 30 });
  }
  await first.close();
  const saved = readFileSync(path, 'latin1');

  const place = fc.oneof(fc.nat(45), fc.nat(saved.length), fc.constant(saved.length));
  const junk = fc.string({ unit: fc.constantFrom(...'019af \n\0\xff{"'), maxLength: 3 });
  const property = fc.asyncProperty(place, fc.constantFrom(0, 1, 2, 3, Infinity), junk, async (at, cut, junk) => {
    const damaged = saved.slice(0, at) + junk + saved.slice(at + cut);
    writeFileSync(path, damaged, 'latin1');
    let limiter;
    try {
      limiter = open();
    } catch (error) {
      expect(error.message).toMatch(/is damaged|from a newer tokenweir/);
      return void expect(readFileSync(path, 'latin1')).toBe(damaged);
    }
    const left = await Promise.all(keys.map((key) => leftOf(limiter, { key })));
    await limiter.close();
    expect(left.flat()).toEqual([120, 120, 120, 120]);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test('fuzz: an anchor is refused by name, or gives a period that ends within its length', async () => {
  const text = fc
    .tuple(
      fc.constantFrom('2027', '2028', '0000', '1969', '9999', '-000001', '-271821', '+275760', '27'),
      fc.constantFrom('-01-31', '-02-29', '-04-19', '-04-20', '-03-14', '-13-01', '0131', '-1-1', '-W05', ''),
      fc.constantFrom('', '', 'T02:30', ' 23:59:60', 'T24:00', 'T00', 'T00:00:00.123456789'),
      fc.constantFrom('', '', 'Z', '+14:00', '-2359', '+99', '[Asia/Tokyo]', 'Z[', '[u-ca=hebrew]', '\0'),
    )
    .map((parts) => parts.join(''));
  const anchor = fc.oneof({ arbitrary: text, weight: 4 }, fc.double(), fc.date(), fc.constant(new Date(-8.64e15)));
  const days = { day: 1, week: 7, month: 31 };
  const zone = fc.constantFrom('UTC', 'America/New_York', 'Pacific/Apia');
  const property = fc.asyncProperty(
    anchor,
    fc.constantFrom(...Object.keys(days)),
    zone,
    async (anchor, per, timeZone) => {
      const limits = [{ tokens: 10, per, anchor, timeZone }];
      let limiter;
      try {
        limiter = createLimiter({ limits, clock: fakeClock(), store: memoryStore() });
      } catch (error) {
        return void expect(error.message).toMatch(/anchor must be/);
      }
      await limiter.adjust({}, { tokens: 3 });
      const [{ resetMs }] = await limiter.meters();
      await limiter.close();
      expect(resetMs).toBeGreaterThan(0);
      expect(resetMs).toBeLessThanOrEqual(days[per] * 86_400_000);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 600 });
});
