import { mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { fileStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { setUp } from '../support/limiter.js';
import { startNode } from '../support/processes.js';
import { until } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';

const open = (path) => setUp([{ name: 'credits', usd: 0, per: 'lifetime' }], { store: fileStore(path) });
const grant = (limiter, key, id = 'payment') => limiter.grant({ key }, { limit: 'credits', id, usd: 10 });

/** Makes the locks look as they would after a long silence. */
function age(path) {
  for (const name of readdirSync(`${path}.lock`)) utimesSync(`${path}.lock/${name}`, 1, 1);
}

/** A file in which `b` has $10, beside that many other keys. Each thousand of those take a line. */
async function fileWith(otherKeys) {
  const path = scratchFile();
  const { limiter } = open(path);
  for (let key = 0; key < otherKeys; key++) limiter.adjust({ key: `${key}`.padEnd(80, '.') }, { usd: 1 });
  await grant(limiter, 'b');
  await limiter.close();
  return path;
}

test('a second live process is refused, and so is a second store in one process', async () => {
  const path = scratchFile();
  const spender = startNode(['test/fixtures/spender.js', path]);
  await spender.printed(/found/);
  expect(() => open(path)).toThrow(`in use by process ${spender.child.pid}`);
  await spender.kill();
  open(path);
  expect(() => open(path)).toThrow(`in use by process ${process.pid}`);
});

test('the lock and the drafts of a container that has gone are removed', async () => {
  const path = await fileWith(0);
  mkdirSync(`${path}.lock`, { recursive: true });
  for (const left of ['.lock/elsewhere_1_1_1', '.lock/elsewhere_1_1_1.draft', '.tmp']) writeFileSync(path + left, '');
  age(path);
  const { limiter, left } = open(path);
  expect(await left({ key: 'b' })).toEqual([10]);
  await limiter.close();
  expect(readdirSync(dirname(path), { recursive: true }).sort()).toEqual(['state', 'state.lock']);
});

test('a process on another host keeps the file while it is slow to load it', async () => {
  const path = scratchFile();
  // Accounts with different anchors take a line each.
  const limits = [{ name: 'plan', usd: 1, per: 'month', anchor: ({ key }) => Date.UTC(2026, 0, 1, Number(key)) }];
  const { limiter } = setUp(limits, { store: fileStore(path) });
  for (let key = 0; key < 120; key++) limiter.adjust({ key }, { usd: 1 });
  await limiter.close();

  const holder = startNode(['test/fixtures/holder.js', path, 'loading slowly']);
  await holder.printed(/loading/);
  expect(() => open(path)).toThrow(`in use by process ${holder.child.pid}`);
});

const canPause = process.platform === 'linux';

async function pausedBefore(step, path) {
  const holder = startNode(['test/fixtures/holder.js', path, step]);
  await holder.printed(/paused/);
  await until(() => readFileSync(`/proc/${holder.child.pid}/stat`, 'utf8').includes(') T '));
  return holder;
}

test.runIf(canPause)('of two processes that both find the file free, one opens it', async () => {
  const path = scratchFile();
  const slower = await pausedBefore('claiming the lock', path);
  const { limiter } = open(path);
  slower.child.kill('SIGCONT');
  await slower.printed(new RegExp(`in use by process ${process.pid}`));
  expect(await grant(limiter, 'b')).toBe(true);
});

describe.runIf(canPause)('a process that loses the file while it is paused', () => {
  /** Takes the file from a holder that has paused before `step`, and lets that run to its end. */
  async function takeOver(path, step) {
    const holder = await pausedBefore(step, path);
    age(path);
    const { limiter } = open(path);
    await grant(limiter, 'b', 'meanwhile');
    await limiter.close();
    const taken = readFileSync(path, 'latin1');

    holder.child.kill('SIGCONT');
    await holder.exitCode();
    expect(readFileSync(path, 'latin1') === taken, 'the file is as its new holder left it').toBe(true);
    const { left } = open(path);
    expect(await left({ key: 'b' })).toEqual([20]);
    return { output: holder.output().replace('paused\n', ''), left };
  }

  const refused = { second: 'store_unavailable', status: 503, warnings: ['store_lock_lost'] };

  test.each(['granting', 'writing its lines', 'writing its header'])('before %s confirms nothing', async (step) => {
    const { output } = await takeOver(await fileWith(0), step);
    expect(JSON.parse(output)).toEqual({ first: 'store_unavailable', ...refused });
  });

  test('before publishing a rewrite keeps the grant that it had confirmed', async () => {
    const path = await fileWith(12_000);
    const { output, left } = await takeOver(path, 'publishing a rewrite');
    expect(JSON.parse(output)).toEqual({ first: true, ...refused });
    expect(await left({ key: 'a' })).toEqual([40]);
  });

  test('before exiting saves nothing', async () => {
    const { output } = await takeOver(await fileWith(0), 'exiting');
    expect(output).toBe('');
  });

  test('before it has loaded the file fails to open it', async () => {
    const { output } = await takeOver(await fileWith(0), 'reading a line');
    expect(output).toContain('Another process has taken');
  });
});
