import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { createLimiter, fileStore } from 'tokenweir';

const limits = [{ name: 'calls', requests: 1e9, per: 'month' }];

/** Makes a call every millisecond, and prints the time of each. It has no handler for signals. */
const SPENDER = `
  const { createLimiter, fileStore } = require('tokenweir');
  const limiter = createLimiter({ limits: ${JSON.stringify(limits)}, store: fileStore(process.argv[1]) });
  setInterval(() => {
    limiter.tryAcquire().lease.settle();
    require('node:fs').writeSync(1, performance.now() + '\\n');
  }, 1);`;

/** The milliseconds of calls that a state file lacks, after SIGTERM has ended its process. */
export async function msLostToSignal(afterMs: number): Promise<number> {
  const folder = mkdtempSync(join(tmpdir(), 'tokenweir-'));
  const path = join(folder, 'state');
  const child = spawn(process.execPath, ['-e', SPENDER, path], { stdio: ['ignore', 'pipe', 'inherit'] });
  let output = '';
  child.stdout.on('data', (data) => {
    output += data;
  });
  await once(child.stdout, 'data');
  await pause(afterMs);
  child.kill('SIGTERM');
  await once(child, 'close');

  const limiter = createLimiter({ limits, store: fileStore(path) });
  const saved = (await limiter.remaining())[0]!.used;
  await limiter.close();
  rmSync(folder, { recursive: true });
  const times = output.trim().split('\n').map(Number);
  return saved >= times.length ? 0 : times.at(-1)! - times[saved]!;
}
