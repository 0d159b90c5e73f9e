import { execFileSync, spawnSync } from 'node:child_process';
import { appendFileSync, copyFileSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { createLimiter, fakeClock, fileStore } from 'tokenweir';
import { expect, test, vi } from 'vitest';
import { seeded } from '../../bench/support/random.js';
import { collect, input, setUp } from '../support/limiter.js';
import { root, start, startNode } from '../support/processes.js';
import { until } from '../support/serve.js';
import { scaled } from '../support/soak.js';
import { scratchFile } from '../support/stores.js';

const budget = { name: 'spend', usd: 10, per: 'month' };
const prices = { flat: { input: 1000, output: 1000 } };
const open = (path, limits = [budget], clock = fakeClock()) => setUp(limits, { store: fileStore(path), prices, clock });

async function fileWithSpend(usd) {
  const path = scratchFile();
  const { limiter } = open(path);
  await limiter.adjust({}, { usd });
  await limiter.close();
  return path;
}

test('spend and alerts outlast a restart, a change of amount or units, and a run without the limit', async () => {
  const path = await fileWithSpend(6);
  await open(path, [{ name: 'other', requests: 1 }]).limiter.close();
  const { limiter, left } = open(path, [{ ...budget, requests: 5, usd: 11 }]);
  const alerts = collect(limiter, 'threshold');
  await limiter.adjust({}, { usd: 3 });
  expect(await left()).toEqual([5, 2]);
  expect(alerts.map(({ threshold }) => threshold)).toEqual([0.8]);
});

test('a link to a file that is yet to be made leads spend to that file', async () => {
  const [path, link] = [scratchFile(), scratchFile()];
  symlinkSync(path, link);
  const { limiter } = open(link);
  await limiter.adjust({}, { usd: 6 });
  await limiter.close();
  expect(await open(path).left()).toEqual([4]);
});

test('a file in format 1 opens whole', async () => {
  const path = scratchFile();
  copyFileSync(`${root}test/fixtures/state-format-1.txt`, path);
  const limits = [
    budget,
    { name: 'bucket', requests: 60, tokens: 6000 },
    { name: 'sliding', tokens: 6000, window: 'sliding' },
  ];
  const { left } = open(path, limits, fakeClock('2027-01-01T00:00:01Z'));
  expect(await left({ key: 'acme' })).toEqual([7, 59, 3100, 3000]);
});

test('a call that was open when the process ended is charged its input and a usual reply, and its slot is free', async () => {
  const path = scratchFile();
  const limits = [{ ...budget, concurrency: 1 }];
  const script = `
    const { createLimiter, fileStore, fakeClock } = require('tokenweir');
    const options = { ...${JSON.stringify({ limits, prices })}, store: fileStore(process.argv[1]), clock: fakeClock() };
    createLimiter(options).tryAcquire({ model: 'flat', inputTokens: 1000, maxOutputTokens: 2000 });`;
  execFileSync(process.execPath, ['-e', script, path], { cwd: root });
  expect(await open(path, limits).left()).toEqual([7.976, 1]);
});

test.each([
  ['cut short', (bytes) => bytes.subarray(0, -5)],
  ['cut to its header', (bytes) => bytes.subarray(0, bytes.indexOf('\n') + 1)],
  ['emptied', () => Buffer.alloc(0)],
  ['altered', (bytes) => Buffer.from(String(bytes).replace('6000000000000', '1000000000000'))],
  ['something else', () => Buffer.from('{}')],
])('a file that is %s is an error, and is left untouched', async (_name, damage) => {
  const path = await fileWithSpend(6);
  const damaged = damage(readFileSync(path));
  writeFileSync(path, damaged);
  for (let round = 0; round < 2; round++) expect(() => open(path)).toThrow('is damaged');
  expect(readFileSync(path)).toEqual(damaged);
});

test('a write that never finished is ignored, and a newer format is refused', async () => {
  const path = await fileWithSpend(6);
  appendFileSync(path, '{"limit":"spe');
  const { limiter, left } = open(path);
  expect(await left()).toEqual([4]);
  await limiter.close();
  writeFileSync(path, String(readFileSync(path)).replace('state 3', 'state 4'));
  expect(() => open(path)).toThrow('from a newer tokenweir');
});

test('limits need names', () => {
  expect(() => createLimiter({ limits: [{ requests: 1 }], store: fileStore(scratchFile()) })).toThrow(
    'limits[0].name must be given',
  );
});

test('100,000 keys are saved and rewritten while changes go on, and nothing is lost', async () => {
  const path = scratchFile();
  const limits = [{ name: 'tenant', tokens: 1000, per: 'month' }];
  const { limiter } = open(path, limits);
  const original = statSync(path).ino;
  for (let key = 0; key < 100_000; key++) limiter.tryAcquire(input(1, { key })).lease.settle();
  let changes = 0;
  await until(() => limiter.tryAcquire(input(7, { key: changes++ })).lease.settle() ?? statSync(path).ino !== original);
  await limiter.close();
  const { left } = open(path, limits);
  for (let key = 0; key < 100_000; key += key <= changes ? 1 : 997)
    expect(await left({ key })).toEqual([key < changes ? 992 : 999]);
});

const KILLS = scaled(3, 100);

test(`killed at ${KILLS} random moments, it always opens with all that was saved`, { timeout: 600_000 }, async () => {
  const random = seeded(5);
  const path = scratchFile();
  let least = 0;
  let most = 0;
  for (let kill = 0; kill <= KILLS; kill++) {
    const spender = startNode(['test/fixtures/spender.js', path]);
    const found = Number((await spender.printed(/^found (\d+)\n/))[1]);
    expect(found).toBeGreaterThanOrEqual(least);
    expect(found).toBeLessThanOrEqual(most);
    if (kill === KILLS) break;
    await spender.printed(/saved \d+\n/);
    // A soak's longer runs are also killed during rewrites.
    await pause(random() * Math.min(KILLS * 50, 1600));
    await spender.kill();
    const last = (word) => Number([...spender.output().matchAll(new RegExp(`${word} (\\d+)\n`, 'g'))].at(-1)[1]);
    least = last('saved');
    most = last('spending');
  }
});

test('a change reaches the file without a flush or a close', async () => {
  const path = scratchFile();
  await open(path).limiter.adjust({}, { usd: 6 });
  await vi.waitUntil(() => /^tokenweir-state 3 0*[1-9]\d* /.test(readFileSync(path, 'utf8')), {
    interval: 5,
    timeout: 2000,
  });
  const copy = scratchFile();
  copyFileSync(path, copy);
  expect(await open(copy).left()).toEqual([4]);
});

/** Runs a command with a disk of 4 MB at `folder`, which no other process sees. */
const onSmallDisk = (folder, ...command) =>
  spawnSync('unshare', ['-rm', 'sh', '-c', 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', folder, ...command], {
    cwd: root,
    encoding: 'utf8',
    timeout: 30_000,
  });

test('with no room for a rewrite, its draft is removed and changes are still saved', ({ skip }) => {
  const folder = dirname(scratchFile());
  skip(onSmallDisk(folder, 'true').status !== 0, 'It needs user namespaces, to mount a small disk.');
  const { stdout, stderr } = onSmallDisk(folder, process.execPath, 'test/fixtures/no-room.js', folder);
  expect(stderr).toBe('');
  const { free, size, ...outcome } = JSON.parse(stdout);
  expect(outcome).toEqual({ used: 50, isGranted: true, warnings: ['store_rewrite_failed'] });
  expect(size).toBeGreaterThan(1_500_000);
  expect(free).toBeGreaterThan(950_000);
});

test.skipIf(process.platform === 'win32')('a full disk is a warning, and memory stays flat', async () => {
  const node = [process.execPath, '--expose-gc', 'test/fixtures/full-disk.js', scratchFile()];
  const program = start('sh', ['-c', 'ulimit -f 8 && exec "$@"', 'sh', ...node]);
  await program.exitCode();
  const sizes = Array.from(program.output().matchAll(/bytes (\d+)/g), ([, bytes]) => Number(bytes));
  expect(program.output()).toContain('store_write_failed');
  expect(sizes[2] - sizes[0]).toBeLessThan(100_000);
});
