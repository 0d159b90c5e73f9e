import {
  type Crossing,
  type Limit,
  type LimitEntry,
  type MeterStatus,
  type Reading,
  spanAt,
  UNITS,
} from '@tokenweir/core/store';

/** These numbers are the script's too. */
const ACTIONS = { reserve: 0, inspect: 1, apply: 2, move: 3 } as const;
const KINDS = { bucket: 0, sliding: 1, calendar: 2 } as const;
const NEVER = -1;

/** This keeps each script call short, and lets the server work on one batch while this process reads another. */
const MAX_CELLS = 3200;
const CELL_BYTES = 8;

/** A status that came from Redis, with the server's time of the reading. */
export interface ServerStatus extends MeterStatus {
  readonly serverTime: number;
}

/** A reservation or an inspection that awaits its reading. */
export interface Query {
  readonly action: 'reserve' | 'inspect';
  readonly entries: readonly LimitEntry[];
  /** It gets `undefined` if Redis does not answer in time, and is then cleared. */
  resolve: ((reading: Reading | undefined) => void) | undefined;
}

type Reply = [now?: number, readings?: number[], crossings?: [at: number, used: number, from: number, to: number][]];

/** With ioredis's `stringNumbers`, every number of a reply comes as text. */
function asNumbers(reply: unknown): unknown {
  const convert = (value: unknown): unknown => (Array.isArray(value) ? value.map(convert) : Number(value));
  return typeof (reply as unknown[])[0] === 'string' ? convert(reply) : reply;
}

function describe({ units, period, alertAt, isBudget }: Limit, now: number): object {
  const common = {
    kind: KINDS[period.kind],
    ms: period.ms,
    isBudget,
    units: units.reduce((set, unit) => set | (1 << UNITS.indexOf(unit)), 0),
  };
  if (period.kind !== 'calendar') return common;
  const present = spanAt(period, now);
  const spans = [spanAt(period, present.start - 1), present, spanAt(period, present.end)];
  return { ...common, alertAt, periods: spans.map(({ start, end }) => ({ start, finish: end })) };
}

const descriptions = new WeakMap<Limit, { json: string; periodStart: number }>();

function descriptionOf(limit: Limit, now: number): string {
  const periodStart = limit.period.kind === 'calendar' ? spanAt(limit.period, now).start : 0;
  let known = descriptions.get(limit);
  if (known?.periodStart !== periodStart) {
    known = { json: JSON.stringify(describe(limit, now)), periodStart };
    descriptions.set(limit, known);
  }
  return known.json;
}

/** The number of `item` in `numbers`, counting from 1 as Lua does. A new item gets the next one. */
function numberOf<Item>(item: Item, numbers: Map<Item, number>): number {
  return numbers.get(item) ?? numbers.set(item, numbers.size + 1).size;
}

/** The operations of one script call, in the script's binary form, and the reading of its reply. */
export class Batch {
  sequence = 0;
  /** How many times it has been sent. */
  attempts = 0;
  /** The number of checks of the timeout that it has been through unanswered. */
  age = 0;
  /** Whether it tells Redis that this process is alive. */
  renews = false;
  /** The time to run it at, in place of the server's. */
  readonly time: number | undefined;
  readonly queries: Query[] = [];
  readonly #keys = new Map<string, number>();
  readonly #limits = new Map<Limit, number>();
  /** The entries that can reach a threshold, by the byte at which they start. */
  readonly #watched = new Map<number, LimitEntry>();
  readonly #cells: number[] = [];

  constructor(time: number | undefined) {
    this.time = time;
  }

  get isFull(): boolean {
    return this.#cells.length >= MAX_CELLS;
  }

  get keys(): Iterable<string> {
    return this.#keys.keys();
  }

  get bytes(): Buffer {
    const bytes = Buffer.allocUnsafe(this.#cells.length * CELL_BYTES);
    const view = new DataView(bytes.buffer, bytes.byteOffset);
    for (let index = 0; index < this.#cells.length; index++)
      view.setFloat64(index * CELL_BYTES, this.#cells[index]!, true);
    return bytes;
  }

  limitsJson(now: number): string {
    return `[${[...this.#limits.keys()].map((limit) => descriptionOf(limit, now))}]`;
  }

  /** Adds one operation. `keyOf` gives an entry's key, and `clockOffset` is the server's clock less the limiter's. */
  write(
    action: keyof typeof ACTIONS,
    entries: readonly LimitEntry[],
    awaited: Limit | undefined,
    keyOf: (entry: LimitEntry) => string,
    clockOffset: number,
  ): void {
    const cells = this.#cells;
    cells.push(ACTIONS[action], entries.length, awaited ? numberOf(awaited, this.#limits) : 0);
    let previous: LimitEntry | undefined;
    let key = 0;
    for (const entry of entries) {
      const { limit, scope, quota, need, leastNeed, charge, hold, margin, opens, refundOf } = entry;
      if (limit !== previous?.limit || scope !== previous.scope) key = numberOf(keyOf(entry), this.#keys);
      previous = entry;
      if (limit.alertAt.length > 0) this.#watched.set(cells.length * CELL_BYTES + 1, entry);
      cells.push(
        key,
        numberOf(limit, this.#limits),
        UNITS.indexOf(quota.unit),
        quota.size,
        quota.rate,
        need,
        leastNeed,
      );
      cells.push(
        charge,
        hold,
        margin,
        opens,
        refundOf?.charge ?? 0,
        chargedAt(entry, clockOffset),
        refundOf?.mark ?? 0,
      );
    }
  }

  /** Gives the server's time and one reading for each query. It has neither if the reply was lost with its receipt. */
  read(reply: unknown): { now: number | undefined; readings: Reading[]; crossings: Crossing[] } {
    const [now, cells = [], crossed = []] = asNumbers(reply) as Reply;
    let at = 0;
    const next = (): number => cells[at++]!;
    const nextTime = (): number => (cells[at++] === NEVER ? Infinity : cells[at - 1]!);

    const readings = (now === undefined ? [] : this.queries).map(({ action, entries }): Reading => {
      const isReserved = action === 'reserve' && next() === 1;
      const meters = entries.map((entry): ServerStatus => {
        const room = Math.floor(entry.quota.size - next());
        const held = next();
        const resetMs = nextTime();
        const mark = isReserved ? next() : 0;
        const waitMs = isReserved ? 0 : nextTime();
        const leastWaitMs = isReserved ? 0 : nextTime();
        return { entry, room, held, resetMs, waitMs, leastWaitMs, mark, serverTime: now! };
      });
      return { outcome: isReserved ? 'reserved' : 'unreserved', meters };
    });
    const crossings = crossed.map(([start, used, from, to]) => {
      const entry = this.#watched.get(start)!;
      const { alertAt } = entry.limit;
      return { entry, used, from: alertAt[from - 1] ?? 0, to: alertAt[to - 1]! };
    });
    return { now, readings, crossings };
  }
}

/** The server's time of the charge that `entry` takes back. It is exact for a charge that came with a reservation. */
function chargedAt({ reserved, refundOf }: LimitEntry, clockOffset: number): number {
  if (!refundOf) return 0;
  const serverTime = refundOf.isReservation ? (reserved as Partial<ServerStatus>).serverTime : undefined;
  return serverTime ?? refundOf.at + clockOffset;
}
