import { existsSync, realpathSync } from 'node:fs';
import { resolve } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { deferred, invalid } from '@tokenweir/common';
import type { Limit } from '../limits/limit.js';
import { type Account, createAccount } from '../meters/account.js';
import type { Amendment, AmendOutcome } from '../meters/amendment.js';
import type { LimitEntry } from '../meters/entry.js';
import { forfeitHolds } from '../meters/upkeep.js';
import { lock } from './file-lock.js';
import { Journal } from './journal.js';
import { AccountLines } from './lines.js';
import { MemoryStore } from './memory.js';
import { take } from './slices.js';
import type { Store, StoreHost } from './store.js';

/** A process that is killed loses the changes of about this long, and of the write that was under way. */
const SAVE_DELAY_MS = 15;
/** After a write has failed, the next waits for this long. */
const RETRY_DELAY_MS = 200;
/** This many accounts are written out before other work gets a turn, which takes about 2 ms. */
const SLICE = 1000;
/** The journal is rewritten once it is twice what it was after the last time, and at least this long. */
const MIN_REWRITE_BYTES = 1024 * 1024;

/** What each open store does at exit. They share one listener, because Node warns of more than ten. */
const lastSaves = new Set<() => void>();

function saveAll(): void {
  for (const save of lastSaves) save();
}

/** Meters in memory, with each change saved to a journal soon after. */
class FileStore extends MemoryStore {
  override readonly isLasting = true;
  isHealthy = true;
  readonly #path: string;
  #journal!: Journal;
  #unlock!: () => void;
  /** Accounts that have changed since they were last written out, by limit name and scope. */
  readonly #changed = new Map<string, Map<string, Account>>();
  readonly #lines = new AccountLines();
  /** What to call once the changes so far have been committed. */
  readonly #onCommit: (() => void)[] = [];
  /** Lines that have been written out but not committed. */
  #unsaved: Buffer[] = [];
  /** A fresh journal that will replace the old one, and the lines that it still lacks. */
  #rewrite: { readonly journal: Journal; readonly lines: Iterator<Buffer> } | undefined;
  #rewriteAt = MIN_REWRITE_BYTES;
  #timer: NodeJS.Timeout | undefined;
  #saving: Promise<void> = Promise.resolve();
  #closing: Promise<void> | undefined;

  constructor(path: string) {
    super();
    this.#path = path;
  }

  override open(host: StoreHost): void {
    super.open(host);
    this.#unlock = lock(this.#path);
    try {
      this.#journal = Journal.open(this.#path, (line) => this.#lines.read(line, (name) => this.tableOf(name)));
    } catch (error) {
      this.#unlock();
      throw error;
    }
    for (const table of this.tables.values()) for (const account of table.values()) forfeitHolds(account);
    this.sweeper.expect(host.clock.now());
    if (lastSaves.size === 0) process.on('exit', saveAll);
    lastSaves.add(this.#onExit);
  }

  override amend(amendment: Amendment, now: number): AmendOutcome {
    return this.#closing ? 'unavailable' : super.amend(amendment, now);
  }

  flush(): Promise<void> {
    if (this.#closing) return this.#closing;
    const { promise, resolve } = deferred<void>();
    this.#onCommit.push(resolve);
    this.#saveSoon();
    return promise;
  }

  override close(): Promise<void> {
    super.close();
    clearTimeout(this.#timer);
    // With no save due or under way, the file is free at once.
    this.#closing ??= this.#timer
      ? this.#saving.then(() => this.#save()).finally(() => this.#release())
      : Promise.resolve(this.#release());
    return this.#closing;
  }

  #release(): void {
    lastSaves.delete(this.#onExit);
    if (lastSaves.size === 0) process.off('exit', saveAll);
    this.#journal.close();
    this.#unlock();
  }

  protected override keep(entries: readonly LimitEntry[]): void {
    super.keep(entries);
    for (const { limit, scope } of entries) this.#noteChange(limit, scope, this.tableOf(limit.name).get(scope)!);
  }

  /** The old scope is emptied in the same commit, so that no crash counts it twice. A rewrite then drops it from the file. */
  protected override move(limit: Limit, from: string, to: string): void {
    super.move(limit, from, to);
    this.#noteChange(limit, from, createAccount(limit, this.host.clock.now()));
    this.#noteChange(limit, to, this.tableOf(limit.name).get(to)!);
    this.#rewriteAt = 0;
  }

  #noteChange({ name }: Limit, scope: string, account: Account): void {
    if (this.#closing) return;
    this.#changed.set(name, (this.#changed.get(name) ?? new Map()).set(scope, account));
    this.#saveSoon();
  }

  /** This goes by the real clock and not the limiter's, because a crash loses real time. */
  #saveSoon(): void {
    this.#timer ??= setTimeout(
      () => {
        this.#saving = this.#save().then(
          () => this.#afterSave(true),
          (cause: Error) => {
            const message = `Could not write ${this.#path}, and will keep trying: ${cause.message}`;
            this.host.warn({ code: 'store_write_failed', message, cause });
            this.#afterSave(false);
          },
        );
      },
      this.isHealthy ? SAVE_DELAY_MS : RETRY_DELAY_MS,
    ).unref();
  }

  #afterSave(isHealthy: boolean): void {
    this.isHealthy = isHealthy;
    this.#timer = undefined;
    if (!this.#closing && this.#changed.size + this.#unsaved.length + this.#onCommit.length > 0) this.#saveSoon();
  }

  async #save(): Promise<void> {
    try {
      do {
        // Lines from a save that failed go first. While the disk stays full, later changes thus take no more memory.
        await this.#journal.append(Buffer.concat(this.#unsaved));
        this.#unsaved = [];
        const waiting = this.#onCommit.length;
        // Changes are saved between the steps of a rewrite, so that a long one does not let them fall behind.
        for (const line of this.#changedLines()) {
          this.#unsaved.push(line);
          await nextTurn();
        }
        const lines = Buffer.concat(this.#unsaved);
        await this.#journal.append(lines);
        this.#unsaved = [];
        for (const resolve of this.#onCommit.splice(0, waiting)) resolve();
        await this.#continueRewrite(lines);
      } while (this.#rewrite);
    } finally {
      this.#rewrite?.journal.close();
      this.#rewrite = undefined;
    }
  }

  async #continueRewrite(saved: Buffer): Promise<void> {
    // Only a rewrite that removes secrets is worth holding up `close` for.
    const isDue = this.#closing ? this.#rewriteAt === 0 : this.#journal.length >= this.#rewriteAt;
    if (!this.#rewrite && !isDue) return;
    const lines = this.#rewrite ? [saved] : [];
    this.#rewrite ??= { journal: Journal.draft(this.#path), lines: this.#allLines() };
    let isWhole = false;
    for (const stopAt = Date.now() + SAVE_DELAY_MS; !isWhole && Date.now() < stopAt; await nextTurn()) {
      const next = this.#rewrite.lines.next();
      if (next.done) isWhole = true;
      else lines.push(next.value);
    }
    await this.#rewrite.journal.append(Buffer.concat(lines));
    if (!isWhole) return;
    const old = this.#journal;
    this.#journal = this.#rewrite.journal.publish(this.#path);
    this.#rewrite = undefined;
    this.#rewriteAt = Math.max(2 * this.#journal.length, MIN_REWRITE_BYTES);
    old.close();
  }

  /** Takes as many changes as there are now, however many more come meanwhile. */
  *#changedLines(): Generator<Buffer> {
    for (const [limit, changed] of [...this.#changed]) {
      for (let left = changed.size; left > 0 && changed.size > 0; left -= SLICE) {
        const accounts = take(changed.entries(), SLICE);
        for (const [scope] of accounts) changed.delete(scope);
        if (changed.size === 0) this.#changed.delete(limit);
        yield this.#lines.ofChanges(limit, accounts);
      }
    }
  }

  *#allLines(): Generator<Buffer> {
    for (const [limit, table] of this.tables) {
      const entries = table.entries();
      for (let accounts = take(entries, SLICE); accounts.length > 0; accounts = take(entries, SLICE)) {
        yield this.#lines.inFull(limit, accounts);
      }
    }
  }

  readonly #onExit = (): void => {
    const lines = Buffer.concat([...this.#unsaved, ...this.#changedLines()]);
    if (lines.length > 0) this.#journal.appendLast(lines);
    this.#unlock();
  };
}

/** Keeps the meters in this process and in a file, so that budgets outlast restarts. One process at a time may use it. */
export function fileStore(path: string | URL): Store<false> {
  const given = path instanceof URL ? fileURLToPath(path) : path;
  if (typeof given !== 'string' || given.trim() === '') throw invalid('the path of fileStore()', 'a file path', path);
  return new FileStore(existsSync(given) ? realpathSync(given) : resolve(given));
}
