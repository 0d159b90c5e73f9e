import { setImmediate as nextTurn, setTimeout as pause } from 'node:timers/promises';
import { within } from '@tokenweir/common';
import type { Amendment, AmendOutcome, Limit, LimitEntry, Reading } from '@tokenweir/core/store';
import { type Link, type LinkListener, TIMEOUT_STEPS } from '@tokenweir/remote';
import { Committer } from './committer.js';
import { type Batch, isWanted, type Operation, type Result } from './operations.js';
import type { Session } from './session.js';
import { moveToHashed, sweep } from './upkeep.js';

/** A batch keeps its accounts locked while it is worked out, so it must not be too long. */
const MAX_OPERATIONS = 1000;
/** The pause between attempts doubles from the first to the longest. */
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
const SWEEP_EVERY_MS = 30_000;

/** This process's operations on the database. Those that arrive together share a transaction, and one runs at a time. */
export class Pipeline implements Link {
  isDown = false;
  readonly #session: Session;
  readonly #listener: LinkListener;
  readonly #committer: Committer;
  readonly #waiting: Operation[] = [];
  /** The operations of the present batch. They stay here until it is known to have taken effect. */
  #running: Operation[] | undefined;
  /** The limits whose accounts have to be moved before any operation runs. */
  readonly #toMove = new Set<Limit>();
  #isRenewalDue = false;
  #isSweepDue = false;
  /** The reservations that the database has for this process. */
  #open = 0;
  #working: Promise<void> | undefined;
  #isClosed = false;
  #watchdog: NodeJS.Timeout | undefined;
  /** The steps of the timeout since the last batch was answered. */
  #silence = 0;
  #cancelRenewal: (() => void) | undefined;
  #cancelSweep: (() => void) | undefined;

  constructor(session: Session, listener: LinkListener) {
    this.#session = session;
    this.#listener = listener;
    this.#committer = new Committer(session);
    this.#planSweep();
  }

  get backlog(): number {
    const wanted = [...(this.#running ?? []), ...this.#waiting].filter(isWanted).length;
    // A reservation that was given up on has to be given back, if it turns out to have been committed.
    return wanted + (this.#committer.isInDoubt ? 1 : 0);
  }

  ask(action: 'reserve' | 'inspect', entries: readonly LimitEntry[]): Promise<Reading | undefined> {
    return new Promise<Result>((resolve) => this.#add(action, entries, resolve)) as Promise<Reading | undefined>;
  }

  change(action: 'apply' | 'fill', entries: readonly LimitEntry[]): void {
    this.#add(action, entries, undefined);
  }

  async amend(amendment: Amendment): Promise<AmendOutcome> {
    const outcome = await new Promise<Result>((resolve) => this.#add('amend', amendment.entries, resolve, amendment));
    return (outcome as AmendOutcome | undefined) ?? 'unavailable';
  }

  moveToHashed(limit: Limit): void {
    this.#toMove.add(limit);
    this.#wake();
  }

  async close(maxWaitMs: number): Promise<void> {
    this.#cancelSweep?.();
    this.#cancelSweep = undefined;
    this.#isSweepDue = false;
    if (this.backlog > 0 || !this.isDown) await within(maxWaitMs, this.#working ?? Promise.resolve(), () => {});
    this.#isClosed = true;
    this.#cancelRenewal?.();
    this.#giveUp();
  }

  #add(
    action: Operation['action'],
    entries: readonly LimitEntry[],
    resolve: Operation['resolve'],
    amendment?: Amendment,
  ): void {
    this.#waiting.push({ action, entries, amendment, at: this.#session.host.clock.now(), resolve });
    this.#wake();
  }

  #wake(): void {
    this.#working ??= this.#work();
  }

  get #hasBatch(): boolean {
    return this.#waiting.length > 0 || this.#running !== undefined || this.#isRenewalDue || this.isDown;
  }

  async #work(): Promise<void> {
    // PGlite runs in this process, so it can be slow but never silent.
    if (!this.#session.isEmbedded) {
      this.#watchdog = setInterval(() => this.#check(), this.#session.settings.timeoutMs / TIMEOUT_STEPS).unref();
    }
    let failures = 0;
    await nextTurn();
    while (this.#hasBatch || this.#isSweepDue || this.#toMove.size > 0) {
      try {
        await this.#step();
        failures = 0;
        // This lets callers add the operations that follow from their answers.
        await nextTurn();
      } catch (error) {
        // One failure may be only a connection that was dropped, so that is tried again at once.
        if (failures++ === 0) continue;
        this.#goDown(error);
        if (this.#isClosed) break;
        await pause(Math.min(FIRST_PAUSE_MS * 2 ** (failures - 2), LONGEST_PAUSE_MS), undefined, { ref: false });
      }
    }
    clearInterval(this.#watchdog);
    this.#working = undefined;
  }

  async #step(): Promise<void> {
    for (const limit of this.#toMove) {
      let hasMore = true;
      while (hasMore) hasMore = await moveToHashed(this.#session, limit);
      this.#toMove.delete(limit);
    }
    if (this.#hasBatch) {
      this.#running ??= this.#waiting.splice(0, MAX_OPERATIONS);
      // Only a commit shows that an outage is over, as a standby or a full disk still answers questions.
      const renews = this.#isRenewalDue || this.isDown;
      const batch = await this.#committer.commit(this.#running, renews);
      if (renews) this.#isRenewalDue = false;
      this.#finish(batch);
    }
    if (this.#isSweepDue) {
      // A sweep that fails can wait for the next.
      const hasMore = await sweep(this.#session).catch(() => false);
      this.#isSweepDue &&= hasMore;
      if (!this.#isSweepDue && this.#cancelSweep) this.#planSweep();
    }
  }

  #finish({ operations, results, crossings }: Batch): void {
    this.#running = undefined;
    this.#silence = 0;
    if (this.isDown) {
      this.isDown = false;
      // The batch may have been committed long ago, and the others may have taken this process for dead since.
      this.#isRenewalDue = true;
      this.#session.graceEndsAt = this.#session.host.clock.now() + this.#session.settings.leaseMs;
      this.#listener.onUp();
    }
    for (const [index, { action, entries, resolve }] of operations.entries()) {
      const result = results[index];
      const isReserved = action === 'reserve' && (result as Reading | undefined)?.outcome === 'reserved';
      if (isReserved || action === 'apply') for (const { opens } of entries) this.#open += opens;
      if (resolve) resolve(result);
      else if (isReserved) this.#listener.onOrphan(result as Reading);
    }
    if (this.#open > 0) this.#planRenewal();
    if (crossings.length > 0) this.#session.host.announce(crossings);
  }

  /** While any reservation is open, the process keeps telling the database that it is alive. */
  #planRenewal(): void {
    if (this.#cancelRenewal || this.#isClosed) return;
    const renew = (): void => {
      this.#cancelRenewal = undefined;
      this.#isRenewalDue = this.#open > 0;
      this.#wake();
    };
    const { host, settings } = this.#session;
    this.#cancelRenewal = host.clock.setTimer(renew, settings.leaseMs / 3, { background: true });
  }

  #planSweep(): void {
    const start = (): void => {
      // It runs after the next batch. The tables cannot grow until then, and an idle process leaves the database alone.
      this.#isSweepDue = true;
    };
    this.#cancelSweep = this.#session.host.clock.setTimer(start, SWEEP_EVERY_MS, { background: true });
  }

  #check(): void {
    this.#silence = this.#hasBatch ? this.#silence + 1 : 0;
    if (this.#silence <= TIMEOUT_STEPS) return;
    this.#goDown(new Error(`PostgreSQL did not answer within ${this.#session.settings.timeoutMs} ms.`));
  }

  #goDown(cause: unknown): void {
    if (this.isDown) return;
    this.isDown = true;
    this.#session.graceEndsAt = Infinity;
    this.#giveUp();
    if (!this.#isClosed) this.#listener.onDown(cause);
  }

  #giveUp(): void {
    for (const operation of [...(this.#running ?? []), ...this.#waiting]) {
      operation.resolve?.(undefined);
      operation.resolve = undefined;
    }
  }
}
