import type { Clock } from '@tokenweir/core';
import { Backlog } from './backlog.js';
import type { Row } from './rows.js';
import type { Spool } from './spool.js';
import type { Warnings } from './warnings.js';

/** Rows that the database has not confirmed in this time go to the spool. A healthy database thus costs no disk writes. */
const PATIENCE_MS = 500;

/** Holds rows until the database has them: in memory at first, and then in the spool. */
export class Outbox {
  readonly #backlog = new Backlog();
  readonly #spool: Spool | undefined;
  readonly #maxMemory: number;
  readonly #clock: Clock;
  readonly #warnings: Warnings;
  /** Whether rows are overdue and the spool did not take them. Only then is `#maxMemory` enforced. */
  #isStuck = false;
  #isTimerSet = false;
  #saving: Promise<void> = Promise.resolve();

  constructor(spool: Spool | undefined, maxMemory: number, clock: Clock, warnings: Warnings) {
    this.#spool = spool;
    this.#maxMemory = maxMemory;
    this.#clock = clock;
    this.#warnings = warnings;
  }

  get hasRowsInMemory(): boolean {
    return this.#backlog.size > 0;
  }

  add(rows: readonly Row[]): void {
    let dropped = 0;
    for (const row of rows) {
      if (this.#isStuck && this.#backlog.size >= this.#maxMemory) dropped++;
      else this.#backlog.add(JSON.stringify(row));
    }
    if (dropped > 0) this.#warnings.dropped(dropped);
    this.#saveWhenOverdue();
  }

  /** Gives `send` every row that was added before now, and those that other processes have spooled. */
  async drain(send: (lines: readonly string[]) => Promise<void>): Promise<void> {
    for (const { end } = this.#backlog; this.#backlog.start < end; ) {
      const batch = this.#backlog.nextBatch();
      await send(batch.lines);
      this.#backlog.release(batch);
    }
    if (this.#isStuck) this.#warnings.endOutage();
    this.#isStuck = false;
    if (!this.#spool) return;
    for (const name of await this.#spool.list()) {
      const lines = await this.#spool.read(name);
      if (!lines) continue;
      await send(lines);
      await this.#spool.remove(name);
    }
  }

  /** Moves the rows before position `end` to the spool, as far as it takes them. */
  save(end: number = this.#backlog.end): Promise<void> {
    this.#saving = this.#saving.then(async () => {
      while (this.#backlog.start < end) {
        const batch = this.#backlog.nextBatch();
        this.#isStuck = !(await this.#spool?.add(batch.lines));
        if (this.#isStuck) return;
        this.#backlog.release(batch);
      }
    });
    return this.#saving;
  }

  /** Empties the memory for good. Returns the number of rows that the spool did not take, which are lost. */
  saveOrDrop(): number {
    let dropped = 0;
    while (this.hasRowsInMemory) {
      const batch = this.#backlog.nextBatch();
      if (!this.#spool?.addSync(batch.lines)) dropped += batch.lines.length;
      this.#backlog.release(batch);
    }
    if (dropped > 0) this.#warnings.dropped(dropped);
    this.#warnings.endOutage();
    return dropped;
  }

  #saveWhenOverdue(): void {
    if (this.#isTimerSet || !this.hasRowsInMemory) return;
    const { end } = this.#backlog;
    const onDue = (): void => {
      this.#isTimerSet = false;
      void this.save(end);
      if (this.#backlog.end > end) this.#saveWhenOverdue();
    };
    this.#isTimerSet = true;
    this.#clock.setTimer(onDue, PATIENCE_MS, { background: true });
  }
}
