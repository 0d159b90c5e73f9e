import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import fc from 'fast-check';
import { createLimiter, fakeClock } from 'tokenweir';
import { apply, createAccount, inspect, msUntilEmpty, noteHolds, recoverHolds, reserve } from 'tokenweir/store';
import { expect, test } from 'vitest';
import { root, startNode } from '../support/processes.js';
import { scaled } from '../support/soak.js';
import { scratchFile } from '../support/stores.js';

/** A token costs a dollar. */
const prices = { flat: { input: 1e6, output: 1e6 } };
const CAP = 2000;
/** This is taken for a usual reply before any has been seen, and it stays so if all replies have this length. */
const USUAL_OUTPUT = 1024;
const callOf = (inputTokens) => ({ model: 'flat', inputTokens, maxOutputTokens: CAP });

/** Limiters that share their accounts as JSON. Those whose index is in `silent` are taken for dead by the others. */
function fleetOf(count, limits) {
  const clock = fakeClock();
  const saved = new Map();
  const silent = new Set();

  function storeOf(processId) {
    const isAlive = (id) => id === processId || !silent.has(Number(id));
    const transact = (operation) => (entries, now) => {
      const loaded = new Map();
      for (const { limit } of entries) {
        const account = saved.has(limit.name) ? JSON.parse(saved.get(limit.name)) : createAccount(limit, now);
        recoverHolds(account, isAlive, now);
        loaded.set(limit.name, account);
      }
      const accounts = entries.map(({ limit }) => loaded.get(limit.name));
      const result = operation(entries, accounts, now, []);
      for (const [name, account] of loaded) {
        noteHolds(account, processId);
        if (msUntilEmpty(account, now) === 0) saved.delete(name);
        else saved.set(name, JSON.stringify(account));
      }
      return result;
    };
    const operations = { reserve: transact(reserve), inspect: transact(inspect), apply: transact(apply) };
    return { isRemote: false, isLasting: true, open() {}, amend() {}, ...operations };
  }

  const limiterOf = (id) => createLimiter({ limits, prices, clock, store: storeOf(String(id)) });
  const limiters = Array.from({ length: count }, (_, index) => limiterOf(index));
  return { clock, saved, silent, limiters, observer: limiterOf('observer') };
}

const step = fc.record({
  action: fc.constantFrom('start', 'start', 'settle', 'cancel', 'fall silent'),
  process: fc.nat(2),
  tokens: fc.integer({ min: 1, max: 500 }),
});

test.each([
  ['a balance', { per: 'lifetime' }],
  ['a month', { per: 'month' }],
  ['a sliding window', { per: '1d', window: 'sliding' }],
])(
  'in %s, a call is held while its process lives, estimated while that is silent, and charged once',
  async (_, period) => {
    const limits = [{ name: 'budget', usd: 1e6, concurrency: 100, ...period }];
    const property = fc.asyncProperty(fc.array(step, { maxLength: 40, size: 'max' }), async (steps) => {
      const { clock, silent, limiters, observer } = fleetOf(3, limits);
      const running = new Set();
      let billed = 0;
      for (const { action, process, tokens } of steps) {
        // A process that does anything has come back.
        if (action === 'fall silent') silent.add(process);
        else silent.delete(process);
        const call = [...running].find((each) => each.process === process);
        if (action === 'start') {
          running.add({ process, tokens, lease: await limiters[process].acquire(callOf(tokens)) });
        } else if (call && action === 'settle') {
          call.lease.settle({ inputTokens: tokens, outputTokens: USUAL_OUTPUT });
          billed += tokens + USUAL_OUTPUT;
          running.delete(call);
        } else if (call && action === 'cancel') {
          call.lease.cancel();
          running.delete(call);
        }
        await clock.advance(tokens);

        const expected = { used: billed, held: 0, slotsLeft: 100 };
        for (const each of running) {
          if (silent.has(each.process)) expected.used += each.tokens + USUAL_OUTPUT;
          else Object.assign(expected, { held: expected.held + each.tokens + CAP, slotsLeft: expected.slotsLeft - 1 });
        }
        const meters = await observer.remaining({});
        const { used, held } = meters.find(({ unit }) => unit === 'usd');
        const slotsLeft = meters.find(({ unit }) => unit === 'concurrency').remaining;
        expect({ used: Math.round(used), held: Math.round(held), slotsLeft }).toEqual(expected);
      }
    });
    await fc.assert(property, { seed: 30, numRuns: scaled(40, 2000) });
  },
);

test("a dead process's account is kept for an hour, in case it comes back", async () => {
  const { clock, saved, silent, limiters, observer } = fleetOf(1, [{ name: 'slots', concurrency: 1 }]);
  await limiters[0].acquire();
  silent.add(0);
  const kept = [];
  for (const wait of [0, '59m', '2m']) {
    await clock.advance(wait);
    await observer.remaining({});
    kept.push(saved.has('slots'));
  }
  expect(kept).toEqual([true, true, false]);
});

test('a reset while a process is silent leaves no hidden credit', async () => {
  const { silent, limiters, observer } = fleetOf(1, [{ name: 'budget', usd: 5000, per: 'month' }]);
  const lease = await limiters[0].acquire(callOf(100));
  silent.add(0);
  await observer.reset({});
  await observer.adjust({}, { usd: 4000 });
  silent.delete(0);
  lease.cancel();
  expect(await observer.remaining({})).toMatchObject([{ used: 4000, held: 0 }]);
});

test("the docs' store frees the slot and the budget of a process that was killed, and charges its call", async () => {
  const folder = join(root, '.cache/store-page-crash');
  const [, store] = readFileSync(join(root, 'docs/stores.md'), 'utf8').match(/```ts\n(.*?)```/s);
  const limits = [
    { name: 'budget', usd: 3500, per: 'lifetime' },
    { name: 'slot', concurrency: 1 },
  ];
  const app = `import { createLimiter } from 'tokenweir';
    import { folderStore } from './folder-store.js';
    const limiter = createLimiter({ ...${JSON.stringify({ limits, prices })}, store: folderStore(process.argv[2]) });
    const { ok } = await limiter.tryAcquire(${JSON.stringify(callOf(100))});
    const [{ used, held }] = await limiter.remaining({});
    console.log(JSON.stringify({ ok, used, held }));
    setInterval(() => {}, 1000);`;
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'folder-store.ts'), store);
  writeFileSync(join(folder, 'app.ts'), app);

  const meters = dirname(scratchFile());
  async function callAndDie() {
    const run = startNode(['--import', 'tsx', join(folder, 'app.ts'), meters]);
    const [line] = await run.printed(/\{"ok".*\}/);
    await run.kill();
    return JSON.parse(line);
  }
  expect(await callAndDie()).toEqual({ ok: true, used: 0, held: 2100 });
  expect(await callAndDie()).toEqual({ ok: true, used: 1124, held: 2100 });
});
