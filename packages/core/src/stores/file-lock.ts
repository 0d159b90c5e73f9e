import { hash, randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';

/*
 * The usual lock libraries take over only after a timeout, which would fail a restart straight after a kill. Here each
 * process leaves a file that names it, and may go on if no other such file belongs to a live process.
 *
 * A process that was only paused can be taken for dead. It learns of that by finding its own file gone.
 */

const HEARTBEAT_MS = 1000;
/** How long a process in another container or on another host must be silent to count as gone. */
const SILENCE_MS = 4000;
const POLL_MS = 50;
const DRAFT = '.draft';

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
  const stat = orEmpty(() => fs.readFileSync(`/proc/${pid}/stat`, 'utf8'));
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  return fields[0] === 'Z' ? 'gone' : (fields[19] ?? '');
}

function sleep(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

function hasHeartbeat(file: string): boolean {
  const beatAt = (): number | undefined => fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs;
  const first = beatAt();
  const giveUpAt = Math.min(first ?? 0, Date.now()) + SILENCE_MS;
  while (Date.now() < giveUpAt && beatAt() === first) sleep(POLL_MS);
  return (beatAt() ?? first) !== first;
}

/** Creates this process's file for the lock on `path`. Gives that, and the files of the processes that have gone. */
function claim(path: string): { own: string; abandoned: string[] } {
  const folder = `${path}.lock`;
  const here = hash('sha256', hostname() + orEmpty(() => fs.readlinkSync('/proc/self/ns/pid'))).slice(0, 12);
  const name = [here, process.pid, birthOf(process.pid), randomUUID()].join('_');
  const own = join(folder, name);
  const others = (): string[] => fs.readdirSync(folder).filter((each) => each !== name && !each.endsWith(DRAFT));
  fs.mkdirSync(folder, { recursive: true });

  for (;;) {
    const earlier = others();
    for (const other of earlier) {
      const [where, pid, birth] = other.split('_');
      if (where === here ? birthOf(Number(pid)) === birth : hasHeartbeat(join(folder, other))) {
        throw new Error(
          `tokenweir: ${path} is in use by process ${pid}. To share limits between processes, use redisStore().`,
        );
      }
    }
    fs.writeFileSync(own, '');
    const present = others();
    if (present.every((other) => earlier.includes(other))) {
      return { own, abandoned: present.map((other) => join(folder, other)) };
    }
    // Processes that arrive together step back for different times, so that one of them gets the lock.
    fs.rmSync(own, { force: true });
    sleep(Math.random() * POLL_MS);
  }
}

/** The lock goes first. Its holder checks that after creating a draft, so no draft can escape. */
function remove(lockFile: string): void {
  for (const file of [lockFile, lockFile + DRAFT]) fs.rmSync(file, { force: true });
}

/** The right to write one state file. */
export class FileLock {
  /** Whether it was taken from a process that had not released it, and that may still have the state file open. */
  readonly isTakenOver: boolean;
  /** Where the holder may prepare a new state file. Whoever takes the lock removes that, so it cannot be published late. */
  readonly draftPath: string;
  readonly #path: string;
  readonly #own: string;
  readonly #heartbeat: NodeJS.Timeout;
  #beatAt = Date.now();
  #isLost = false;
  #isReleased = false;

  /** Throws if a live process has the lock on `path`. `onLost` is called within a heartbeat of losing it. */
  constructor(path: string, onLost: () => void) {
    const { own, abandoned } = claim(path);
    for (const file of abandoned) remove(file);
    this.isTakenOver = abandoned.length > 0;
    this.draftPath = own + DRAFT;
    this.#path = path;
    this.#own = own;
    this.#heartbeat = setInterval(() => this.renew() || onLost(), HEARTBEAT_MS).unref();
  }

  /** Makes a heartbeat. Gives `false` if the lock has been taken from this process. */
  renew(): boolean {
    if (this.#isLost || this.#isReleased) return !this.#isLost;
    this.#beatAt = Date.now();
    try {
      fs.utimesSync(this.#own, this.#beatAt / 1000, this.#beatAt / 1000);
    } catch {
      this.#isLost = !fs.existsSync(this.#own);
    }
    return !this.#isLost;
  }

  /** The same, but it goes to the disk only if a heartbeat is due. Work that holds up timers has to call it. */
  renewIfDue(): boolean {
    return Math.abs(Date.now() - this.#beatAt) < HEARTBEAT_MS ? !this.#isLost : this.renew();
  }

  /** Throws if the lock has been taken from this process. */
  confirm(): void {
    if (!this.renew()) throw new Error(`tokenweir: Another process has taken the lock on ${this.#path}.`);
  }

  release(): void {
    this.#isReleased = true;
    clearInterval(this.#heartbeat);
    remove(this.#own);
  }
}
