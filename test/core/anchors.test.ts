import fc from 'fast-check';
import { createLimiter, fakeClock, fileStore, memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { collect, input, setUp } from '../support/limiter.js';
import { scaled } from '../support/soak.js';
import { scratchFile, setUpOn, stores } from '../support/stores.js';

/** The ends of the next periods, as the limiter reports them. It checks that spend stays until each, and no longer. */
async function renewals(limit, from, count) {
  const clock = fakeClock(from);
  const limiter = createLimiter({ clock, store: memoryStore(), limits: [{ tokens: 10, per: 'month', ...limit }] });
  const ends = [];
  while (ends.length < count) {
    await limiter.adjust({}, { tokens: 3 });
    const [{ resetsAt, resetMs }] = await limiter.meters();
    await clock.advance(resetMs - 1);
    const [before] = await limiter.remaining();
    await clock.advance(1);
    const [after] = await limiter.remaining();
    expect([before.used, after.used, clock.now()]).toEqual([3, 0, resetsAt.getTime()]);
    ends.push(resetsAt);
  }
  await limiter.close();
  return ends;
}

test.each([
  [{ anchor: '2027-01-31' }, '2027-01-31T10:00Z', ['2027-02-28T00:00Z', '2027-03-31T00:00Z', '2027-04-30T00:00Z']],
  [{ anchor: new Date('2027-12-30T15:20Z') }, '2028-02-01', ['2028-02-29T15:20Z', '2028-03-30T15:20Z']],
  [{ anchor: Date.parse('2024-02-29') }, '2027-02-01', ['2027-02-28T00:00Z', '2027-03-29T00:00Z']],
  [{ anchor: ' 2027-01-31T23:00:00-05:00\r\n' }, '2027-02-02', ['2027-03-01T04:00Z']],
  [{ anchor: '2027-01-31 23:00:00+00' }, '2027-02-02', ['2027-02-28T23:00Z']],
  [{ anchor: '2027-01-15', timeZone: 'Asia/Tokyo' }, '2027-01-20', ['2027-02-14T15:00Z']],
  [{ anchor: '2030-06-10' }, '2027-01-20', ['2027-02-10T00:00Z']],
  [{ anchor: '2027-01-06', per: 'week' }, '2027-01-20', ['2027-01-27T00:00Z', '2027-02-03T00:00Z']],
  // New York's clocks skip 02:30 on 14 March, and pass 01:30 twice on 7 November.
  [
    { anchor: '2027-01-14T02:30', timeZone: 'America/New_York' },
    '2027-03-01',
    ['2027-03-14T07:30Z', '2027-04-14T06:30Z'],
  ],
  [
    { anchor: '2027-01-01T01:30', per: 'day', timeZone: 'America/New_York' },
    '2027-11-07',
    ['2027-11-07T05:30Z', '2027-11-08T06:30Z'],
  ],
])('%o renews on its anniversaries', async (limit, from, expected) => {
  expect(await renewals(limit, from, expected.length)).toEqual(expected.map((text) => new Date(text)));
});

test('any anchor renews once in each period, on its own day and time, through short months and clock changes', async () => {
  const zones = [
    'UTC',
    'America/New_York',
    'Europe/London',
    'Australia/Lord_Howe',
    'America/Santiago',
    'Asia/Kathmandu',
  ];
  const formats = new Map(
    zones.map((timeZone) => [
      timeZone,
      new Intl.DateTimeFormat('sv', { timeZone, dateStyle: 'short', timeStyle: 'short' }),
    ]),
  );
  /** The wall-clock time there, as if it were in UTC. This uses `Intl`, and the limiter uses Temporal. */
  const wallAt = (time, zone) => Date.parse(`${formats.get(zone).format(time).replace(' ', 'T')}Z`);
  const HOUR = 3_600_000;

  const anchors = fc.record({
    per: fc.constantFrom('month', 'month', 'week', 'day'),
    timeZone: fc.constantFrom(...zones),
    year: fc.integer({ min: 2023, max: 2029 }),
    month: fc.integer({ min: 0, max: 11 }),
    day: fc.oneof(fc.integer({ min: 1, max: 31 }), fc.constantFrom(28, 29, 30, 31)),
    minutes: fc.oneof(fc.integer({ min: 0, max: 1439 }), fc.constantFrom(0, 90, 135, 150)),
    from: fc.constantFrom(
      '2027-03-08',
      '2027-03-25',
      '2027-08-30',
      '2027-09-28',
      '2027-10-29',
      '2028-01-15',
      '2099-12-20',
    ),
  });
  const property = fc.asyncProperty(anchors, async ({ per, timeZone, year, month, day, minutes, from }) => {
    const first = new Date(Date.UTC(year, month, day, 0, minutes));
    const anniversary = (count) => {
      if (per !== 'month') return first.getTime() + count * (per === 'week' ? 168 : 24) * HOUR;
      const [y, m] = [first.getUTCFullYear(), first.getUTCMonth() + count];
      return Date.UTC(y, m, Math.min(first.getUTCDate(), new Date(Date.UTC(y, m + 1, 0)).getUTCDate()), 0, minutes);
    };
    const ends = await renewals({ per, timeZone, anchor: first.toISOString().slice(0, 16) }, from, 13);
    let count = -2000;
    while (anniversary(count) <= wallAt(Date.parse(from), timeZone)) count++;
    for (const end of ends) {
      const wanted = anniversary(count++);
      // A time that the clocks skip is moved on by as much as they jumped.
      const jump = wallAt(+end, timeZone) - wallAt(end - 2 * HOUR, timeZone) - 2 * HOUR;
      expect([0, Math.max(jump, 0)]).toContain(wallAt(+end, timeZone) - wanted);
    }
  });
  await fc.assert(property, { seed: 19, numRuns: scaled(30, 150) });
});

describe.each(stores)('$name store', (store) => {
  const plan = { tokens: 100, per: 'month', anchor: ({ labels }) => labels.since };
  const since = (date) => ({ key: 'a', labels: { since: date } });
  const start = () => setUpOn(store)([plan], { clock: fakeClock('2027-01-25') });

  const used = async (limiter, date) => (await limiter.remaining(since(date)))[0].used;

  test('a call with no anchor is an error, and reset needs none', async () => {
    const { limiter, clock } = start();
    await limiter.adjust(since('2027-01-20'), { tokens: 60 });
    await clock.advance('10d');
    const message = /the result of the anchor function of limit "limit-1" must be a Date.* but got undefined/;
    await expect(limiter.acquire({ key: 'a' })).rejects.toThrow(message);
    await expect(limiter.grant({ key: 'a' }, { limit: 'limit-1', id: 1, tokens: 5 })).rejects.toThrow(message);
    expect(await used(limiter, '2027-01-20')).toBe(60);
    await limiter.reset({ key: 'a' });
    expect(await used(limiter, '2027-01-20')).toBe(0);
  });

  test.each(['2027-01-01', '2027-02-03'])('a reading under the anchor %s forgets nothing', async (other) => {
    const { limiter, clock } = start();
    await limiter.adjust(since('2027-01-20'), { tokens: 60 });
    await clock.advance('10d');
    const [, attempt] = await Promise.all([used(limiter, other), limiter.tryAcquire(input(50, since('2027-01-20')))]);
    expect([attempt.ok, await used(limiter, '2027-01-20')]).toEqual([false, 60]);
  });

  test('a new subscription starts afresh, whatever still comes with the old anchor', async () => {
    const { limiter, clock } = start();
    const [before, after] = ['2027-01-02', '2027-01-26'];
    await limiter.grant(since(before), { limit: 'limit-1', id: 'paid', tokens: 50 });
    await limiter.adjust(since(before), { tokens: 140 });
    const [first, last] = [
      await limiter.acquire(input(0, since(before))),
      await limiter.acquire(input(0, since(before))),
    ];
    await clock.advance('2d');
    first.settle({ inputTokens: 5, outputTokens: 0 });
    expect((await limiter.tryAcquire(input(50, since(before)))).ok).toBe(false);
    (await limiter.acquire(input(70, since(after)))).settle();
    last.settle({ inputTokens: 5, outputTokens: 0 });

    // The old anniversary passes, and other callers come and go.
    await clock.advance('20d');
    await limiter.adjust({ ...since(after), key: 'b' }, { tokens: 1 });
    for (const date of [before, after])
      expect(await limiter.remaining(since(date))).toMatchObject([{ capacity: 100, used: 75 }]);
    await limiter.grant(since(before), { limit: 'limit-1', id: 'late', tokens: 1 });
    expect(await limiter.remaining(since(after))).toMatchObject([{ capacity: 101, used: 75 }]);
  });

  test('a corrected date keeps what was used. A later one applies at once, and an earlier one from the next period', async () => {
    const { limiter, clock } = start();
    await limiter.grant(since('2026-03-10'), { limit: 'limit-1', id: 'paid', tokens: 50 });
    await limiter.adjust(since('2026-03-10'), { tokens: 60 });
    await limiter.adjust(since('2026-03-20'), { tokens: 1 });
    await limiter.adjust(since('2026-03-05'), { tokens: 1 });
    await clock.advance('25d');
    expect(await limiter.meters(since('2026-03-05'))).toMatchObject([
      { capacity: 150, used: 62, resetsAt: new Date('2027-02-20') },
    ]);
    await clock.advance('1d');
    await limiter.adjust(since('2026-03-05'), { tokens: 1 });
    expect(await limiter.remaining(since('2026-03-05'))).toMatchObject([
      { capacity: 100, used: 1, resetMs: 13 * 86_400_000 },
    ]);
  });

  test("a top-up and an alert go by the caller's own period", async () => {
    const { limiter, clock, left } = start();
    const [alerts, grants] = [collect(limiter, 'threshold'), collect(limiter, 'grant')];
    await limiter.grant(since('2026-12-10'), { limit: 'limit-1', id: 'paid', tokens: 100 });
    await limiter.adjust(since('2026-12-10'), { tokens: 120 });
    const renewal = new Date('2027-02-10');
    expect([alerts, grants]).toMatchObject([
      [{ threshold: 0.5, capacity: 200, resetsAt: renewal }],
      [{ until: renewal }],
    ]);
    await clock.advance('15d');
    expect(await left(since('2026-12-10'))).toEqual([80]);
    await clock.advance('1d');
    expect(await left(since('2026-12-10'))).toEqual([100]);
  });
});

test("a restart after the first of the month keeps each caller's period", async () => {
  const path = scratchFile();
  const limits = [{ name: 'plan', tokens: 100, per: 'month', anchor: ({ key }) => `2026-05-${key}` }];
  const openAt = (time) => setUp(limits, { store: fileStore(path), clock: fakeClock(time) });
  const before = openAt('2027-01-25');
  for (const key of ['02', '20']) await before.limiter.adjust({ key }, { tokens: 60 });
  await before.limiter.close();
  const { left, clock } = openAt('2027-02-03');
  await clock.advance('1h');
  expect([await left({ key: '02' }), await left({ key: '20' })]).toEqual([[100], [40]]);
});

test.each([
  [{ anchor: '31/01/2027' }, /anchor must be a Date, ISO text .* but got '31\/01\/2027'/],
  [{ anchor: '2027-02-30' }, /anchor must be a Date/],
  [{ anchor: 1_801_353_600 }, /not seconds/],
  [{ anchor: new Date(Number.NaN) }, /anchor must be a Date/],
  [{ anchor: null }, /anchor must be a Date/],
  [{ anchor: '2027-01-31', per: '30d' }, /anchor must be left out unless per is 'day', 'week' or 'month'/],
  [{ anchor: '2027-01-31', per: 'lifetime' }, /anchor must be left out/],
])('%o throws at construction', (limit, message) => {
  expect(() => setUp([{ tokens: 1, per: 'month', ...limit }], { store: memoryStore() })).toThrow(message);
});
