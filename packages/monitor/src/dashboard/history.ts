import type { Readable } from 'node:stream';
import type { Clock } from '@tokenweir/core';
import { LRUCache } from 'lru-cache';
import type { Owner } from './callers.js';

const DAY_MS = 86_400_000;
const TOP = 10;
/** A query can take seconds of the database's time, so its answer is kept for this long. */
const KEEP_MS = 60_000;
const RANGES = [7, 30, 90];

interface LedgerQuery {
  from: string;
  timeZone: string;
  where: { key?: string; labels?: Record<string, string> };
  by: ('day' | 'key' | 'model')[];
  top?: number;
}

interface LedgerRow {
  day?: string;
  key?: string;
  model?: string | null;
  calls: number;
  usd: number;
}

/** The result of `ledger()` from `tokenweir/ledger`. */
export interface LedgerLike {
  query(query: LedgerQuery): Promise<LedgerRow[]>;
  csvStream(query: LedgerQuery): Readable;
}

export interface Spend {
  /** A day such as `2027-01-15`, a model or a key. */
  readonly name: string;
  readonly calls: number;
  readonly usd: number;
}

export interface HistoryView {
  readonly now: number;
  readonly asOf: number;
  readonly timeZone: string;
  /** Every day of the range, those with no calls included. */
  readonly days: Spend[];
  readonly models: Spend[];
  readonly keys: Spend[];
}

/** Spend from a ledger, for everyone or for one owner, over the last few days. */
export class History {
  readonly #ledger: LedgerLike;
  readonly #timeZone: string;
  readonly #clock: Clock;
  readonly #dayFormat: Intl.DateTimeFormat;
  readonly #answers = new LRUCache<string, { asOf: number; view: Promise<Omit<HistoryView, 'now'>> }>({ max: 100 });

  constructor(ledger: LedgerLike, timeZone: string, clock: Clock) {
    this.#ledger = ledger;
    this.#timeZone = timeZone;
    this.#clock = clock;
    this.#dayFormat = new Intl.DateTimeFormat('en-US', { timeZone, year: 'numeric', month: '2-digit', day: '2-digit' });
  }

  async view(days: number, owner: Owner | undefined): Promise<HistoryView> {
    const id = JSON.stringify([this.#daysOf(days)[0], owner]);
    const now = this.#clock.now();
    let answer = this.#answers.get(id);
    if (!answer || now - answer.asOf >= KEEP_MS) {
      answer = { asOf: now, view: this.#read(days, owner, now) };
      this.#answers.set(id, answer);
      answer.view.catch(() => this.#answers.delete(id));
    }
    return { ...(await answer.view), now: this.#clock.now() };
  }

  csv(days: number, owner: Owner | undefined): Readable {
    return this.#ledger.csvStream(this.#queryFor(days, owner, ['day', 'key', 'model']));
  }

  /** The queries go one after another, so that they take one connection of the app's pool. */
  async #read(days: number, owner: Owner | undefined, asOf: number): Promise<Omit<HistoryView, 'now'>> {
    const spendBy = async (group: LedgerQuery['by'][number], top?: number): Promise<Spend[]> => {
      const rows = await this.#ledger.query({ ...this.#queryFor(days, owner, [group]), top });
      return rows.map((row) => ({ name: row[group] ?? '', calls: row.calls, usd: row.usd }));
    };
    const byDay = new Map((await spendBy('day')).map((spend) => [spend.name, spend]));
    return {
      asOf,
      timeZone: this.#timeZone,
      days: this.#daysOf(days).map((name) => byDay.get(name) ?? { name, calls: 0, usd: 0 }),
      models: await spendBy('model', TOP),
      keys: owner?.field === 'key' ? [] : await spendBy('key', TOP),
    };
  }

  #queryFor(days: number, owner: Owner | undefined, by: LedgerQuery['by']): LedgerQuery {
    const where = !owner
      ? {}
      : owner.field === 'key'
        ? { key: owner.value }
        : { labels: { [owner.field]: owner.value } };
    return { from: this.#daysOf(days)[0]!, timeZone: this.#timeZone, where, by };
  }

  /** The dates of one of the ranges, up to today. */
  #daysOf(wanted: number): string[] {
    const length = RANGES.includes(wanted) ? wanted : 30;
    const [month, day, year] = this.#dayFormat.format(this.#clock.now()).split('/');
    const today = Date.parse(`${year}-${month}-${day}`);
    return Array.from({ length }, (_, index) =>
      new Date(today - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10),
    );
  }
}
