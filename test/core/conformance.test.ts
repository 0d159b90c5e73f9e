import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { memoryStore } from 'tokenweir';
import { conformanceTests } from 'tokenweir/store';
import { describe, expect, test } from 'vitest';
import { collect, setUp } from '../support/limiter.js';
import { root, startNode } from '../support/processes.js';
import { scratchFile, stores } from '../support/stores.js';

describe.each(stores)('$name store', (store) => {
  for (const { name, run } of conformanceTests(store.create)) test(name, run);
});

test("the docs' store passes the suite, run as the docs show", async () => {
  const [store, suite] = [...readFileSync(join(root, 'docs/stores.md'), 'utf8').matchAll(/```ts\n(.*?)```/gs)];
  const folder = join(root, '.cache/store-page');
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'folder-store.ts'), store[1]);
  writeFileSync(join(folder, 'suite.ts'), suite[1]);
  const args = ['--import', 'tsx', '--test-reporter=tap', join(folder, 'suite.ts')];
  const run = startNode(args, { env: { TMPDIR: dirname(scratchFile()) } });
  expect([await run.exitCode(), run.output()]).toEqual([0, expect.stringMatching(/# pass 26\n# fail 0/)]);
});

/** A memory store with some of its methods replaced. */
function altered(changes) {
  const inner = memoryStore();
  const methods = ['open', 'define', 'reserve', 'inspect', 'apply', 'amend'].map((name) => [
    name,
    inner[name].bind(inner),
  ]);
  return { isRemote: false, isLasting: false, ...Object.fromEntries(methods), ...changes(inner) };
}

test.each([
  [
    'loses refunds',
    (inner) => ({
      apply: (entries, now) =>
        inner.apply(
          entries.filter(({ charge }) => charge >= 0),
          now,
        ),
    }),
  ],
  ['applies late', (inner) => ({ apply: (entries, now) => void setTimeout(() => inner.apply(entries, now), 5) })],
  [
    'forgets the ids of grants',
    (inner) => ({ amend: (given, now) => inner.amend({ ...given, grantId: undefined }, now) }),
  ],
  ['announces nothing', (inner) => ({ open: (host) => inner.open({ ...host, announce() {} }) })],
  [
    'writes to an entry',
    (inner) => ({ reserve: (entries, now) => Object.assign(entries[0], { note: 1 }) && inner.reserve(entries, now) }),
  ],
])('the suite fails a store that %s', async (_name, changes) => {
  const results = await Promise.allSettled(conformanceTests(() => altered(changes)).map(({ run }) => run()));
  expect(results.map(({ status }) => status)).toContain('rejected');
});

test('a store that rejects gives 503 and a warning, and its waiters are answered', async () => {
  let isDown = false;
  const reserveIn = (inner) => async (entries, now) =>
    isDown ? Promise.reject(new Error('down')) : inner.reserve(entries, now);
  const store = altered((inner) => ({ isRemote: true, reserve: reserveIn(inner) }));
  const { limiter, clock } = setUp([{ concurrency: 1 }], { store });
  const warnings = collect(limiter, 'warning');
  await limiter.acquire();
  const waiting = limiter.acquire().catch((error) => error);
  await clock.advance(0);
  isDown = true;
  await clock.advance(100);
  expect([(await waiting).code, warnings.map(({ code }) => code)]).toEqual([
    'store_unavailable',
    ['store_unavailable'],
  ]);
});

test('a store that throws once does not stop the queue, and adjust says that its change was lost', async () => {
  const failing = new Set();
  const flaky = (inner, name) => (entries, now) => (failing.delete(name) ? JSON.parse('{') : inner[name](entries, now));
  const store = altered((inner) => ({ reserve: flaky(inner, 'reserve'), apply: flaky(inner, 'apply') }));
  const { limiter } = setUp([{ concurrency: 1, tokens: 9000 }], { store });
  collect(limiter, 'warning');
  const lease = await limiter.acquire();
  const waiters = Promise.allSettled([limiter.acquire(), limiter.acquire()]);
  failing.add('reserve');
  lease.settle();
  expect(await waiters).toMatchObject([{ reason: { status: 503 } }, { status: 'fulfilled' }]);
  failing.add('apply');
  await expect(limiter.adjust({}, { tokens: 5 })).rejects.toMatchObject({ code: 'store_unavailable' });
});
