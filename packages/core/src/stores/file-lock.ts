import { hash, randomUUID } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, readlinkSync, rmSync, statSync, utimes, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';

/*
 * The usual lock libraries take over only after a timeout, which would fail a restart straight after a kill. Here each
 * process leaves a file that names it, and may go on if no other such file belongs to a live process.
 */

const HEARTBEAT_MS = 1000;
/** How long a process in another container or on another host must be silent to count as gone. */
const SILENCE_MS = 4000;

function orEmpty(read: () => string): string {
  try {
    return read();
  } catch {
    return '';
  }
}

/** Tells a process from a later one with the same id. It is `''` without `/proc`, and `'gone'` for a dead one. */
function birthOf(pid: number): string {
  try {
    process.kill(pid, 0);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ESRCH') return 'gone';
  }
  const stat = orEmpty(() => readFileSync(`/proc/${pid}/stat`, 'utf8'));
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  return fields[0] === 'Z' ? 'gone' : (fields[19] ?? '');
}

function hasHeartbeat(file: string): boolean {
  const beatAt = (): number => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  const first = beatAt();
  const giveUpAt = Math.min(first, Date.now()) + SILENCE_MS;
  while (Date.now() < giveUpAt && beatAt() === first) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
  return beatAt() > first;
}

/** Takes the lock on `path`, and returns a function that releases it. Throws if a live process has it. */
export function lock(path: string): () => void {
  const folder = `${path}.lock`;
  const here = hash('sha256', hostname() + orEmpty(() => readlinkSync('/proc/self/ns/pid'))).slice(0, 12);
  const name = [here, process.pid, birthOf(process.pid), randomUUID()].join('_');
  const own = join(folder, name);
  mkdirSync(folder, { recursive: true });
  writeFileSync(own, '');

  for (const other of readdirSync(folder).filter((each) => each !== name)) {
    const [where, pid, birth] = other.split('_');
    if (where === here ? birthOf(Number(pid)) === birth : hasHeartbeat(join(folder, other))) {
      rmSync(own);
      throw new Error(
        `tokenweir: ${path} is in use by process ${pid}. To share limits between processes, use redisStore().`,
      );
    }
    rmSync(join(folder, other), { force: true });
  }

  const heartbeat = setInterval(() => utimes(own, new Date(), new Date(), () => {}), HEARTBEAT_MS).unref();
  return () => {
    clearInterval(heartbeat);
    rmSync(own, { force: true });
  };
}
