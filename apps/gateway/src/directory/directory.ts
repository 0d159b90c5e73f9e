import type { BaseLogger } from 'pino';
import type { KeyRecord, TeamRecord } from './records.js';
import type { Edit, Tables } from './tables.js';

const POLL_MS = 1000;
/** A change has to hold everywhere within this time. A process that has not heard from the database for longer serves nobody. */
const MAX_AGE_MS = 5000;
const PAGE_SIZE = 2000;

/** All keys and teams, in memory, so that a call costs no query. */
export class Directory {
  readonly keys = new Map<string, KeyRecord>();
  readonly teams = new Map<string, TeamRecord>();
  readonly #keysByHash = new Map<string, KeyRecord>();
  readonly #tables: Tables;
  #lastChange = 0;
  /** When the latest reading that succeeded began, by `performance.now()`. */
  #readAt = -Infinity;
  #reading: Promise<unknown> = Promise.resolve();
  /** The reading that waits for the present one. Everyone who asks meanwhile shares it. */
  #next: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(tables: Tables) {
    this.#tables = tables;
  }

  /** Whether other processes may change the tables. */
  get isShared(): boolean {
    return this.#timer !== undefined;
  }

  get isCurrent(): boolean {
    return !this.isShared || performance.now() - this.#readAt < MAX_AGE_MS;
  }

  keyWithHash(hash: string): KeyRecord | undefined {
    return this.#keysByHash.get(hash);
  }

  /** Resolves once the change is stored and holds in this process, and to whether it has made a record. */
  async save(edit: Edit): Promise<boolean> {
    const isNew = await this.#tables.save(edit);
    await this.refresh();
    return isNew;
  }

  /** Resolves once it has every change that was made before this call. */
  refresh(): Promise<void> {
    this.#next ??= this.#reading.then(() => {
      this.#next = undefined;
      return this.#read();
    });
    const next = this.#next;
    this.#reading = next.catch(() => {});
    return next;
  }

  /** Follows the changes that other processes make. */
  follow(log: BaseLogger): void {
    let isDown = false;
    const onFailure = (error: Error): void => {
      const message = 'The keys cannot be read, so calls will get 503. Check the database.';
      if (!isDown) log.error({ code: 'keys_unavailable', reason: error.message }, message);
      isDown = true;
    };
    const onSuccess = (): void => {
      isDown = false;
    };
    this.#timer = setInterval(() => this.refresh().then(onSuccess, onFailure), POLL_MS);
  }

  close(): void {
    clearInterval(this.#timer);
  }

  async #read(): Promise<void> {
    const startedAt = performance.now();
    for (let isFull = true; isFull; ) {
      const page = await this.#tables.changedSince(this.#lastChange, PAGE_SIZE);
      for (const { kind, fields, lastChange } of page) {
        if (kind === 'team') {
          this.teams.set(fields.name, fields);
        } else {
          this.keys.set(fields.id, fields);
          this.#keysByHash.set(fields.hash, fields);
        }
        this.#lastChange = lastChange;
      }
      isFull = page.length === PAGE_SIZE;
    }
    this.#readAt = startedAt;
  }
}
