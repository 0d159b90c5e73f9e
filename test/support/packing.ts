import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll } from 'vitest';
import { root } from './processes.js';

export async function run(cwd, command, ...args) {
  return (await promisify(execFile)(command, args, { cwd })).stdout;
}

/** A folder outside the checkout, and the `sources` that the package can be installed from once the tests start. */
export function setUpPacking() {
  const scratch = mkdtempSync(join(tmpdir(), 'tokenweir-'));
  const checkout = join(scratch, 'checkout');
  const sources = { git: `git+file://${checkout}`, tarball: '' };

  beforeAll(async () => {
    // The working tree rather than HEAD, so that uncommitted changes are tested too.
    for (const file of (await run(root, 'git', 'ls-files', '-co', '--exclude-standard')).trim().split('\n')) {
      if (existsSync(join(root, file))) cpSync(join(root, file), join(checkout, file));
    }
    await run(checkout, 'git', 'init');
    await run(checkout, 'git', 'add', '.');
    await run(checkout, 'git', '-c', 'user.name=test', '-c', 'user.email=test@example.com', 'commit', '-m', 'Snapshot');
    const [{ filename }] = JSON.parse(
      await run(root, 'npm', 'pack', '--ignore-scripts', '--json', '--pack-destination', scratch),
    );
    sources.tarball = join(scratch, filename);
  });
  afterAll(() => rmSync(scratch, { recursive: true, force: true }));

  return { scratch, checkout, sources };
}
