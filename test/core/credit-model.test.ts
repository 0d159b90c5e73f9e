import fc from 'fast-check';
import { fakeClock } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { input } from '../support/limiter.js';
import { scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';

/** A dollar per 1,000 tokens. */
const prices = { flat: { input: 1000, output: 1000 } };
const DAY_MS = 86_400_000;
const monthOf = (time) => new Date(time).toISOString().slice(0, 7);
const endOfMonth = (time) => Date.UTC(new Date(time).getUTCFullYear(), new Date(time).getUTCMonth() + 1);

/** A plan with credit, in whole dollars. It keeps every grant, and notes who has paid each dollar of each month. */
class Model {
  grants = [];
  /** By month: the payer of each dollar, which is 'plan', a grant, or 'nobody'. */
  dollars = new Map();
  plan = 10;

  constructor(clock) {
    this.clock = clock;
  }

  get thisMonth() {
    const month = monthOf(this.clock.now());
    return this.dollars.get(month) ?? this.dollars.set(month, []).get(month);
  }

  /** The grants that have not ended, the soonest to end first. */
  get live() {
    return this.grants.filter(({ until }) => until > this.clock.now()).sort((a, b) => a.until - b.until || 0);
  }

  get credit() {
    return this.live.reduce((sum, { left }) => sum + left, 0);
  }

  count(payer) {
    return this.thisMonth.filter((each) => each === payer).length;
  }

  get remaining() {
    return Math.max(Math.max(this.plan - this.count('plan'), 0) + this.credit - this.count('nobody'), 0);
  }

  /** Finds a payer for each dollar that has none. */
  collect(plan = this.plan) {
    for (const [index, payer] of this.thisMonth.entries()) {
      if (payer !== 'nobody') continue;
      const grant = this.live.find(({ left }) => left > 0);
      if (this.count('plan') < plan) this.thisMonth[index] = 'plan';
      else if (grant) {
        grant.left--;
        this.thisMonth[index] = grant;
      }
    }
  }

  charge(usd) {
    this.thisMonth.push(...Array(usd).fill('nobody'));
    if (usd > 0) this.collect();
  }

  refund(usd, month = monthOf(this.clock.now()), plan = this.plan) {
    const dollars = this.dollars.get(month);
    const isPlanFull = dollars.filter((payer) => payer === 'plan').length >= plan;
    const ended = this.grants.filter((grant) => !this.live.includes(grant));
    const order = ['nobody', ...this.live.reverse(), ...(isPlanFull ? [...ended, 'plan'] : ['plan', ...ended])];
    for (let count = 0; count < usd && dollars.length > 0; count++) {
      const payer = order.find((each) => dollars.includes(each));
      dollars.splice(dollars.indexOf(payer), 1);
      if (typeof payer === 'object') payer.left++;
    }
    if (usd > 0) this.collect(plan);
  }

  grant(id, usd, until) {
    if (this.grants.some((grant) => grant.id === id)) return false;
    this.grants.push({ id, left: usd, until });
    this.collect();
    return true;
  }

  revoke(id) {
    const grant = this.live.find((each) => each.id === id);
    if (!grant) return 0;
    grant.until = -Infinity;
    return grant.left;
  }
}

const dollars = (max) => fc.integer({ min: 1, max });
const id = fc.integer({ min: 0, max: 3 });
const step = fc.oneof(
  { weight: 5, arbitrary: fc.record({ call: dollars(9), isGuessed: fc.boolean() }) },
  { weight: 2, arbitrary: fc.record({ correct: dollars(9) }) },
  { weight: 2, arbitrary: fc.record({ adjust: fc.integer({ min: -12, max: 12 }), id }) },
  {
    weight: 3,
    arbitrary: fc.record({ grant: dollars(12), id, days: fc.constantFrom(undefined, Infinity, 0.7, 11.3, 44.1) }),
  },
  { weight: 1, arbitrary: fc.record({ revoke: id }) },
  { weight: 1, arbitrary: fc.record({ plan: fc.constantFrom(3, 10, 25) }) },
  { weight: 2, arbitrary: fc.record({ waitDays: fc.constantFrom(1, 6, 20, 33) }) },
);

describe.each(stores)('$name store', (store) => {
  async function run(steps) {
    const clock = fakeClock('2027-01-20T05:00:00Z');
    const model = new Model(clock);
    const limit = { name: 'plan', usd: ({ labels }) => labels.usd, per: 'month' };
    const { limiter } = setUpOn(store)([limit], { prices, clock, maxWait: 0 });
    const caller = () => ({ key: 'a', model: 'flat', labels: { usd: model.plan } });
    const adjustments = new Set();
    let guessed;

    for (const each of steps) {
      if (each.call) {
        const attempt = await limiter.tryAcquire(input(each.call * 1000, caller()));
        expect(attempt.ok).toBe(each.call <= model.remaining);
        if (!attempt.ok) continue;
        // With no usage, the call is charged its input until it is corrected.
        attempt.lease.settle(each.isGuessed ? undefined : { inputTokens: each.call * 1000, outputTokens: 0 });
        model.charge(each.call);
        if (each.isGuessed) guessed = { ...attempt, usd: each.call, at: clock.now(), plan: model.plan };
      } else if (each.correct) {
        if (!guessed || clock.now() >= endOfMonth(endOfMonth(guessed.at))) continue;
        const lower = Math.min(each.correct, guessed.usd - 1);
        guessed.lease.add({ inputTokens: (guessed.usd - lower) * 1000, outputTokens: 0 });
        model.refund(lower, monthOf(guessed.at), guessed.plan);
        guessed = undefined;
      } else if (each.adjust) {
        const isNew = await limiter.adjust(caller(), { usd: each.adjust }, { limit: 'plan', id: each.id });
        // An id is remembered for 90 days at least, and may be forgotten later.
        if (!adjustments.has(each.id)) expect(isNew).toBe(true);
        adjustments.add(each.id);
        if (isNew && each.adjust > 0) model.charge(each.adjust);
        else if (isNew) model.refund(Math.min(-each.adjust, model.thisMonth.length));
      } else if (each.grant) {
        if (model.grants.some(({ id, until }) => id === each.id && until + 89 * DAY_MS < clock.now())) continue;
        const end = each.days === undefined ? endOfMonth(clock.now()) : clock.now() + Math.round(each.days * DAY_MS);
        const until = each.days && (end === Infinity ? 'never' : end);
        const isNew = await limiter.grant(caller(), { limit: 'plan', id: each.id, usd: each.grant, until });
        expect(isNew).toBe(model.grant(each.id, each.grant, end));
      } else if (each.revoke !== undefined) {
        expect(await limiter.revoke(caller(), { limit: 'plan', id: each.revoke })).toBe(model.revoke(each.revoke));
      } else if (each.plan) {
        model.plan = each.plan;
      } else if (each.waitDays) {
        await clock.advance(each.waitDays * DAY_MS);
      }
      const [{ remaining, credit, used, capacity }] = await limiter.remaining(caller());
      expect({ remaining, credit, used }).toEqual({
        remaining: model.remaining,
        credit: model.credit,
        used: model.thisMonth.length,
      });
      expect(Math.max(capacity - used, 0)).toBe(remaining);
    }
    await limiter.close();
  }

  test(
    'a plan with credit agrees with a model that keeps a list of grants',
    async () => {
      const numRuns = store.name === 'memory' ? scaled(150, 5000) : scaled(10, 300);
      await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 10, maxLength: 40 }), run), { seed: 31, numRuns });
    },
    scaled(30_000, 600_000),
  );
});
