import { randomUUID } from 'node:crypto';
import { existsSync, lstatSync, readlinkSync, realpathSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { invalid } from '@tokenweir/common';
import type { Limit } from '../limits/limit.js';
import { type Account, createAccount } from '../meters/account.js';
import type { Amendment, AmendOutcome } from '../meters/amendment.js';
import type { LimitEntry, Reading } from '../meters/entry.js';
import { forfeitHolds } from '../meters/upkeep.js';
import { LimitError, UNAVAILABLE } from '../refusal.js';
import { FileLock } from './file-lock.js';
import { Journal } from './journal.js';
import { AccountLines } from './lines.js';
import { MemoryStore } from './memory.js';
import { Rewriter } from './rewriter.js';
import { take } from './slices.js';
import { type Store, type StoreHost, UNAVAILABLE_READING } from './store.js';

/** A process that is killed loses the changes of about this long, and of the write that was under way. */
const SAVE_DELAY_MS = 15;
/** After a write has failed, the next waits for this long. */
const RETRY_DELAY_MS = 200;
/** This many accounts are written out before other work gets a turn, which takes about 2 ms. */
const SLICE = 1000;

/** What each open store does at exit. They share one listener, because Node warns of more than ten. */
const lastSaves = new Set<() => void>();

function saveAll(): void {
  for (const save of lastSaves) save();
}

/** Meters in memory, with each change saved to a journal soon after. */
class FileStore extends MemoryStore {
  override readonly isLasting = true;
  readonly #path: string;
  #journal!: Journal;
  #lock!: FileLock;
  #rewriter!: Rewriter;
  /** Accounts that have changed since they were last written out, by limit name and scope. */
  readonly #changed = new Map<string, Map<string, Account>>();
  readonly #lines = new AccountLines();
  /** Those who wait for the changes so far to be committed. */
  readonly #flushes: { resolve(): void; reject(error: Error): void }[] = [];
  /** Lines that have been written out but not committed. */
  #unsaved: Buffer[] = [];
  #timer: NodeJS.Timeout | undefined;
  #saving: Promise<void> = Promise.resolve();
  #closing: Promise<void> | undefined;
  #isLost = false;
  #hasFailedSave = false;

  constructor(path: string) {
    super();
    this.#path = path;
  }

  get isHealthy(): boolean {
    return !this.#hasFailedSave && !this.#isLost;
  }

  override open(host: StoreHost): void {
    super.open(host);
    this.#lock = new FileLock(this.#path, () => this.#giveUp());
    this.#rewriter = new Rewriter(this.#lock, () => this.#allLines());
    try {
      this.#journal = Journal.open(this.#path, this.#lock, (line) =>
        this.#lines.read(line, (name) => this.tableOf(name)),
      );
    } catch (error) {
      this.#lock.release();
      throw error;
    }
    for (const table of this.tables.values()) {
      for (const account of table.values()) {
        forfeitHolds(account);
        this.onProgress();
      }
    }
    this.sweeper.expect(host.clock.now());
    if (lastSaves.size === 0) process.on('exit', saveAll);
    lastSaves.add(this.#onExit);
  }

  /** Opening ends here, so a process that has lost the file while loading it fails to start. */
  override define(limits: readonly Limit[]): void {
    super.define(limits);
    this.#lock.confirm();
  }

  override reserve(entries: readonly LimitEntry[], now: number): Reading {
    return this.#hasLostLock() ? UNAVAILABLE_READING : super.reserve(entries, now);
  }

  override inspect(entries: readonly LimitEntry[], now: number): Reading {
    return this.#hasLostLock() ? UNAVAILABLE_READING : super.inspect(entries, now);
  }

  override amend(amendment: Amendment, now: number): AmendOutcome {
    return this.#hasLostLock() || this.#closing ? 'unavailable' : super.amend(amendment, now);
  }

  flush(): Promise<void> {
    if (this.#hasLostLock()) return Promise.reject(new LimitError(UNAVAILABLE));
    if (this.#closing) return this.#closing.then(() => (this.#isLost ? this.flush() : undefined));
    return new Promise((resolve, reject) => {
      this.#flushes.push({ resolve, reject });
      this.#saveSoon();
    });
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
    this.#lock.release();
  }

  #hasLostLock(): boolean {
    if (!this.#lock.renewIfDue()) this.#giveUp();
    return this.#isLost;
  }

  /** These meters are no longer the true ones, so nothing more is admitted, confirmed or saved. */
  #giveUp(): void {
    if (this.#isLost) return;
    this.#isLost = true;
    this.#changed.clear();
    this.#unsaved = [];
    for (const { reject } of this.#flushes.splice(0)) reject(new LimitError(UNAVAILABLE));
    const message = `Another process has taken the lock on ${this.#path}, so this one refuses every call. Stop it. To run several, use postgresStore or redisStore.`;
    this.host.warn({ code: 'store_lock_lost', message });
  }

  protected override onProgress(): void {
    this.#lock.renewIfDue();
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
    this.#rewriter.hasSecrets = true;
  }

  #noteChange({ name }: Limit, scope: string, account: Account): void {
    if (this.#closing || this.#isLost) return;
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
            const message = `Could not write ${this.#path}. Limits still hold, but a restart would lose the spend from now on. Check the disk's space and the file's permissions. Writing is retried. ${cause.message}`;
            if (!this.#hasFailedSave) this.host.warn({ code: 'store_write_failed', message, cause }, randomUUID());
            this.#afterSave(false);
          },
        );
      },
      this.isHealthy ? SAVE_DELAY_MS : RETRY_DELAY_MS,
    ).unref();
  }

  #afterSave(isSaved: boolean): void {
    this.#hasFailedSave = !isSaved;
    this.#timer = undefined;
    if (!this.#closing && this.#changed.size + this.#unsaved.length + this.#flushes.length > 0) this.#saveSoon();
  }

  async #save(): Promise<void> {
    try {
      do {
        // Lines from a save that failed go first. While the disk stays full, later changes thus take no more memory.
        await this.#journal.append(Buffer.concat(this.#unsaved));
        this.#unsaved = [];
        const waiting = this.#flushes.length;
        // Changes are saved between the steps of a rewrite, so that a long one does not let them fall behind.
        for (const line of this.#changedLines()) {
          this.#unsaved.push(line);
          await nextTurn();
        }
        const lines = Buffer.concat(this.#unsaved);
        await this.#journal.append(lines);
        this.#unsaved = [];
        for (const { resolve } of this.#flushes.splice(0, waiting)) resolve();
        await this.#continueRewrite(lines).catch((cause) => this.#abandonRewrite(cause));
      } while (this.#rewriter.isUnderWay);
    } catch (cause) {
      // The draft may be what has filled the disk.
      if (this.#rewriter.isUnderWay) this.#abandonRewrite(cause as Error);
      if (!this.#hasLostLock()) throw cause;
    }
  }

  async #continueRewrite(saved: Buffer): Promise<void> {
    const rewriter = this.#rewriter;
    // Only a rewrite that removes secrets is worth holding up `close` for.
    const isDue = this.#closing ? rewriter.hasSecrets : rewriter.isDue(this.#journal);
    if (!rewriter.isUnderWay && !isDue) return;
    const isWhole = await rewriter.step(saved);
    if (!isWhole) return;
    const old = this.#journal;
    this.#journal = rewriter.publish(this.#path);
    old.close();
  }

  /** The old journal is still whole, so saving goes on there. */
  #abandonRewrite(cause: Error): void {
    this.#rewriter.abandon();
    const message = `Could not compact ${this.#path}, so it keeps growing. Nothing is lost. Check that its folder is writable and has room for a copy. ${cause.message}`;
    if (this.#lock.renew()) this.host.warn({ code: 'store_rewrite_failed', message, cause });
    else this.#giveUp();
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
    this.#journal.appendLast(Buffer.concat([...this.#unsaved, ...this.#changedLines()]));
    this.#lock.release();
  };
}

/** Follows a link even if its file is yet to be made. A new state file would otherwise take the place of the link. */
function realPathOf(path: string): string {
  if (existsSync(path)) return realpathSync(path);
  const isLink = lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
  return isLink ? resolve(realpathSync(dirname(path)), readlinkSync(path)) : resolve(path);
}

/** Keeps the meters in this process and in a file, so that budgets outlast restarts. One process at a time may use it. */
export function fileStore(path: string | URL): Store<false> {
  const given = path instanceof URL ? fileURLToPath(path) : path;
  if (typeof given !== 'string' || given.trim() === '') throw invalid('the path of fileStore()', 'a file path', path);
  return new FileStore(realPathOf(given));
}
