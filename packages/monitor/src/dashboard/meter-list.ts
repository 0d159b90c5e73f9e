import { fullnessOf, type Meter } from './meters.js';
import { sorted, visitEach } from './slices.js';

const [KIND, FULLNESS, USED, HELD, CAPACITY, IS_SPENT, IS_OVERRIDDEN, RESETS_AT, RUNS_OUT_AT] = [
  0, 1, 2, 3, 4, 5, 6, 7, 8,
];
const CELLS = 9;

/** What many meters have in common. */
type Kind = Pick<Meter, 'limit' | 'unit' | 'isShadow'>;

/**
 * Any number of meters, fullest first once they are sorted. The figures are in one typed array. With an object for each,
 * a search of 200,000 meters took three times as long.
 */
export class MeterList {
  readonly #kinds: Kind[] = [];
  readonly #scopes: string[] = [];
  #cells = new Float64Array(64 * CELLS);
  #order: readonly number[] = [];

  get length(): number {
    return this.#scopes.length;
  }

  add(meter: Meter): void {
    const {
      limit,
      unit,
      isShadow,
      used,
      held,
      capacity,
      isSpent,
      resetsAt = Number.NaN,
      runsOutAt = Number.NaN,
    } = meter;
    const start = this.length * CELLS;
    if (start === this.#cells.length) {
      const full = this.#cells;
      this.#cells = new Float64Array(2 * start);
      this.#cells.set(full);
    }
    let kind = this.#kinds.findLastIndex((each) => each.limit === limit && each.unit === unit);
    if (kind === -1) kind = this.#kinds.push({ limit, unit, isShadow }) - 1;
    this.#cells.set(
      [kind, fullnessOf(meter), used, held, capacity, Number(isSpent), Number(meter.isOverridden), resetsAt, runsOutAt],
      start,
    );
    this.#scopes.push(meter.scope);
  }

  /** Equals keep one order, so that pages do not overlap from one reading to the next. */
  async sort(): Promise<this> {
    const [cells, scopes] = [this.#cells, this.#scopes];
    const compare = (one: number, other: number): number =>
      cells[other * CELLS + FULLNESS]! - cells[one * CELLS + FULLNESS]! ||
      (scopes[one]! < scopes[other]! ? -1 : Number(scopes[one]! > scopes[other]!));
    this.#order = await sorted(
      scopes.map((_, row) => row),
      compare,
    );
    return this;
  }

  /** These count places in the sorted order. */
  slice(start: number, end: number): Meter[] {
    return this.#order.slice(start, end).map((row) => this.#meterAt(row));
  }

  /** Calls `visit` with each meter that `isWanted`, in no order. */
  visit(isWanted: (limit: Meter['limit'], scope: string) => boolean, visit: (meter: Meter) => void): Promise<void> {
    return visitEach(this.#scopes.keys(), (row) => {
      if (isWanted(this.#kinds[this.#cells[row * CELLS + KIND]!]!.limit, this.#scopes[row]!)) visit(this.#meterAt(row));
    });
  }

  #meterAt(row: number): Meter {
    const cell = (offset: number): number => this.#cells[row * CELLS + offset]!;
    const { limit, unit, isShadow } = this.#kinds[cell(KIND)]!;
    return {
      limit,
      scope: this.#scopes[row]!,
      unit,
      used: cell(USED),
      held: cell(HELD),
      capacity: cell(CAPACITY),
      isShadow,
      isSpent: cell(IS_SPENT) === 1,
      isOverridden: cell(IS_OVERRIDDEN) === 1,
      resetsAt: cell(RESETS_AT) || undefined,
      runsOutAt: cell(RUNS_OUT_AT) || undefined,
    };
  }
}
