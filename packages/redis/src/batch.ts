import { crc32 } from 'node:zlib';
import { isDigest } from '@tokenweir/common';
import {
  type Amendment,
  type AmendOutcome,
  type Crossing,
  type Limit,
  type LimitEntry,
  type MeterStatus,
  type Period,
  type Reading,
  spanAt,
  type Terms,
  type Turn,
  UNAVAILABLE_READING,
  UNITS,
} from '@tokenweir/core/store';

/** These numbers are the script's too. */
const ACTIONS = {
  reserve: 0,
  reserveInTurn: 1,
  inspect: 2,
  apply: 3,
  fill: 4,
  move: 5,
  restore: 6,
  retire: 7,
  leaveQueue: 8,
  amend: 9,
} as const;
const NOTICES = {
  dataLost: 0,
  unreadableKey: 1,
  evictsAnyKey: 2,
  otherTerms: 3,
  amendOutcome: 4,
  replicas: 5,
} as const;
const AMEND_OUTCOMES = ['amended', 'repeated', 'outdated', 'unavailable'] as const;
export const KINDS = { bucket: 0, sliding: 1, calendar: 2 } as const;
const NEVER = -1;
/** An entry that has guessed its plan needs no room, and has this as its least need. */
const GUESSED_PLAN = -1;
/** It stands for an anchor that a call does not give, and is earlier than any other. */
const NO_ANCHOR = -1e16;

/** This keeps each script call short, and lets the server work on one batch while this process reads another. */
const MAX_CELLS = 3200;
const CELL_BYTES = 8;

/** What one reservation holds of one meter. */
export interface OpenHold {
  readonly entry: LimitEntry;
  /** The number of the batch that made it. */
  readonly sequence: number;
  hold: number;
  margin: number;
  /** Whether Redis has lost that batch. */
  isLost: boolean;
  /** Its place among the process's open holds. */
  index: number;
}

/** A status that came from Redis, with the server's time of the reading. */
export interface ServerStatus extends MeterStatus {
  readonly serverTime: number;
  /** What its reservation holds now, if it opened one. Copies of the status share this. */
  openHold?: OpenHold;
}

/** A reservation or an inspection that awaits its reading. */
export interface Query {
  readonly action: 'reserve' | 'inspect';
  readonly entries: readonly LimitEntry[];
  readonly rank: number;
  readonly turn: Turn | undefined;
  /** It gets `undefined` if Redis does not answer in time, and is then cleared. */
  resolve: ((reading: Reading | undefined) => void) | undefined;
}

/** An amendment that awaits its outcome. It never times out, as it is sent until Redis answers. */
export interface PendingAmendment {
  readonly amendment: Amendment;
  /** The key that has the ids of its account's grants. */
  readonly idsKey: string;
  readonly resolve: (outcome: AmendOutcome) => void;
}

export type KeyOf = (account: Pick<LimitEntry, 'limit' | 'scope'>) => string;

/** An operation that nobody waits for. `fill` is `apply` with charges that stop when their meters are full. */
export type Change = 'apply' | 'fill' | 'leaveQueue' | 'restore' | 'retire';

/** How far a server's replicas are. Offsets are in bytes of its history. */
export interface Replicas {
  readonly online: number;
  /** The server's own offset, before the batch that asked. */
  readonly written: number;
  /** The offset that every replica has reached. It is -1 while one is missing. */
  readonly replicated: number;
}

/** What a batch's reply says. If the reply was lost with its receipt, there is no time and there are no readings. */
export interface Answer {
  /** The server's time. */
  readonly now: number | undefined;
  /** One for each query. */
  readonly readings: readonly Reading[];
  /** One for each amendment, unless the reply was lost. */
  readonly amendOutcomes: readonly AmendOutcome[];
  readonly crossings: readonly Crossing[];
  /** If Redis has lost batches that it had answered: the number of the last one that it still has. */
  readonly lostAfter: number | undefined;
  /** The keys that hold something other than an account. */
  readonly unreadableKeys: readonly string[];
  /** Whether Redis may evict a key with no expiry. It is `undefined` if the script did not look. */
  readonly evictsAnyKey: boolean | undefined;
  /** It is `undefined` if the script did not look, or found no replicas to wait for. */
  readonly replicas: Replicas | undefined;
}

type Reply = [
  now?: number,
  readings?: number[],
  crossings?: [at: number, used: number, from: number, to: number][],
  notices?: [kind: number, value: number, text?: string][],
];

/** With ioredis's `stringNumbers`, every number of a reply comes as text. The only real text is JSON objects. */
function asNumbers(reply: unknown): unknown {
  const convert = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(convert) : String(value).startsWith('{') ? value : Number(value);
  return typeof (reply as unknown[])[0] === 'string' ? convert(reply) : reply;
}

/** Whether losing the limit's meters would give away more than a rate's burst. */
export function mustNotBeEvicted({ isBudget, period }: Limit): boolean {
  return isBudget || period.kind === 'calendar';
}

function describe(limit: Limit, period: Period, now: number): object {
  const { units, alertAt, isBudget, reach } = limit;
  const common = {
    kind: KINDS[period.kind],
    ms: period.ms,
    isBudget,
    mustNotBeEvicted: mustNotBeEvicted(limit),
    reach,
    units: units.reduce((set, unit) => set | (1 << UNITS.indexOf(unit)), 0),
  };
  if (period.kind !== 'calendar') return common;
  if (period.unit === 'lifetime') return { ...common, alertAt, isLifetime: true };
  const present = spanAt(period, now);
  const spans = [spanAt(period, present.start - 1), present, spanAt(period, present.end)];
  const anchor = limit.hasAnchorFunction ? (period.anchor ?? NO_ANCHOR) : undefined;
  return { ...common, alertAt, anchor, periods: spans.map(({ start, end }) => ({ start, finish: end })) };
}

const descriptions = new WeakMap<Period, { json: string; periodStart: number }>();

export function descriptionOf(limit: Limit, period: Period, now: number): string {
  const periodStart = period.kind === 'calendar' ? spanAt(period, now).start : 0;
  let known = descriptions.get(period);
  if (known?.periodStart !== periodStart) {
    known = { json: JSON.stringify(describe(limit, period, now)), periodStart };
    descriptions.set(period, known);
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
  /** Whether it asks how far the replicas are. */
  checksReplicas = false;
  /** Whether it has an operation on a scope that is a hash. */
  hasHashedScope = false;
  /** The time to run it at, in place of the server's. */
  readonly time: number | undefined;
  /** The id that its holds are kept under. It is set when the batch is first sent. */
  processId = '';
  readonly queries: Query[] = [];
  readonly amendments: PendingAmendment[] = [];
  /** The entries of its `apply` operations. */
  readonly applied: (readonly LimitEntry[])[] = [];
  readonly #keyOf: KeyOf;
  readonly #keys = new Map<string, number>();
  /** The script takes a limit under each anchor as a limit of its own. No two limits share a period object. */
  readonly #periods = new Map<Period, number>();
  readonly #limits: Limit[] = [];
  /** The entries that can reach a threshold, by the byte at which they start. */
  readonly #watched = new Map<number, LimitEntry>();
  readonly #cells: number[] = [];

  constructor(time: number | undefined, keyOf: KeyOf) {
    this.time = time;
    this.#keyOf = keyOf;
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
    return `[${[...this.#periods.keys()].map((period, index) => descriptionOf(this.#limits[index]!, period, now))}]`;
  }

  /** `amend.lua` names these fields. */
  get amendmentsJson(): string {
    if (this.amendments.length === 0) return '';
    const described = this.amendments.map(({ amendment: { entries, terms, replaces = 0, ...rest }, idsKey }) => ({
      ...rest,
      terms: {
        version: terms.version,
        keepUntil: terms.keepUntil,
        usedBefore: UNITS.map((unit) => entries.find(({ quota }) => quota.unit === unit)?.quota.usedBefore ?? 0),
        json: JSON.stringify(terms),
      },
      replaces,
      adjusts: entries.some(({ charge }) => charge !== 0),
      idsKey: this.#keys.get(idsKey),
    }));
    return JSON.stringify(described);
  }

  addQuery(query: Query): void {
    const { action, entries, rank, turn } = query;
    this.queries.push(query);
    this.#cells.push(ACTIONS[turn ? 'reserveInTurn' : action], entries.length, rank, 0);
    if (turn) {
      // A key may be a secret, so Redis gets only a checksum of it.
      const { limit, key, length, isNew, starvingSince = 0, waiting, flows } = turn;
      const period = entries.find((entry) => entry.limit === limit)?.quota.period ?? limit.period;
      this.#cells.push(
        this.#numberOfLimit(limit, period),
        crc32(key),
        length,
        Number(isNew),
        starvingSince,
        waiting,
        flows,
      );
    }
    this.#addEntries(entries, 0);
  }

  /** `clockOffset` is the server's clock less the limiter's. `formerId` is for `restore` and `retire`. */
  addChange(action: Change, entries: readonly LimitEntry[], clockOffset: number, formerId = 0): void {
    if (action === 'apply') this.applied.push(entries);
    this.#cells.push(ACTIONS[action], entries.length, 0, formerId);
    this.#addEntries(entries, clockOffset);
  }

  addMove(limit: Limit, from: string, to: string): void {
    const keys = [from, to].map((scope) => this.#numberOfKey(limit, scope));
    this.#cells.push(ACTIONS.move, 0, 0, 0, ...keys, this.#numberOfLimit(limit, limit.period));
  }

  addAmendment(pending: PendingAmendment): void {
    const { entries } = pending.amendment;
    numberOf(pending.idsKey, this.#keys);
    this.#cells.push(ACTIONS.amend, entries.length, 0, this.amendments.push(pending));
    this.#addEntries(entries, 0);
  }

  read(reply: unknown): Answer {
    const [now, cells = [], crossed = [], notices = []] = asNumbers(reply) as Reply;
    const noticed = (kind: number): number[] =>
      notices.filter((notice) => notice[0] === kind).map(([, value]) => value);
    const unreadableKeys = noticed(NOTICES.unreadableKey).map((number) => [...this.keys][number - 1]!);
    const [evicts] = noticed(NOTICES.evictsAnyKey);
    const replicasJson = notices.find(([kind]) => kind === NOTICES.replicas)?.[2];
    const otherTerms = new Map<number, Terms | undefined>();
    for (const [kind, at, json] of notices)
      if (kind === NOTICES.otherTerms) otherTerms.set(at, json && JSON.parse(json));
    return {
      now,
      readings: now === undefined ? [] : this.#readings(cells, now, unreadableKeys, otherTerms),
      amendOutcomes: notices
        .filter(([kind]) => kind === NOTICES.amendOutcome)
        .map(([, number, json]) => (json ? JSON.parse(json) : AMEND_OUTCOMES[number]!)),
      crossings: crossed.map(([start, used, from, to]) => {
        const entry = this.#watched.get(start)!;
        const { alertAt } = entry.limit;
        return { entry, used, from: alertAt[from - 1] ?? 0, to: alertAt[to - 1]! };
      }),
      lostAfter: noticed(NOTICES.dataLost)[0],
      unreadableKeys,
      evictsAnyKey: evicts === undefined ? undefined : evicts === 1,
      replicas: replicasJson && JSON.parse(replicasJson),
    };
  }

  /** `otherTerms` has the terms of the accounts whose entries were sized by others, by where their readings start. */
  #readings(
    cells: readonly number[],
    serverTime: number,
    unreadableKeys: readonly string[],
    otherTerms: ReadonlyMap<number, Terms | undefined>,
  ): Reading[] {
    let at = 0;
    const next = (): number => cells[at++]!;
    const nextTime = (): number => (cells[at++] === NEVER ? Infinity : cells[at - 1]!);

    return this.queries.map(({ action, entries, turn }): Reading => {
      const isReserved = action === 'reserve' && next() === 1;
      const meters = entries.map((entry): ServerStatus => {
        const terms = !isReserved && otherTerms.has(at) ? otherTerms.get(at) : entry.quota.terms;
        const room = Math.floor(entry.quota.size - next());
        const held = next();
        const resetMs = nextTime();
        const mark = isReserved ? next() : 0;
        const waitMs = isReserved ? 0 : nextTime();
        const leastWaitMs = isReserved ? 0 : nextTime();
        const status = {
          entry,
          room,
          held,
          resetMs,
          waitMs,
          leastWaitMs,
          mark,
          terms,
          serverTime,
          openHold: undefined,
        };
        return isReserved ? status : { ...status, drawn: next(), excess: next() };
      });
      if (isReserved) return { outcome: 'reserved', meters };
      const share = turn && { now: next(), finish: next() };
      if (unreadableKeys.length > 0 && entries.some((entry) => unreadableKeys.includes(this.#keyOf(entry)))) {
        return UNAVAILABLE_READING;
      }
      return { outcome: 'unreserved', meters, share: share?.finish === NEVER ? undefined : share };
    });
  }

  #numberOfKey(limit: Limit, scope: string): number {
    this.hasHashedScope ||= isDigest(scope);
    return numberOf(this.#keyOf({ limit, scope }), this.#keys);
  }

  #numberOfLimit(limit: Limit, period: Period): number {
    const number = numberOf(period, this.#periods);
    this.#limits[number - 1] = limit;
    return number;
  }

  #addEntries(entries: readonly LimitEntry[], clockOffset: number): void {
    const cells = this.#cells;
    let previous: LimitEntry | undefined;
    let key = 0;
    for (const entry of entries) {
      const { limit, scope, quota, need, leastNeed, charge, hold, margin, opens, refundOf } = entry;
      if (limit !== previous?.limit || scope !== previous.scope) key = this.#numberOfKey(limit, scope);
      previous = entry;
      if (limit.alertAt.length > 0) this.#watched.set(cells.length * CELL_BYTES + 1, entry);
      cells.push(
        key,
        this.#numberOfLimit(limit, quota.period),
        UNITS.indexOf(quota.unit),
        quota.terms?.version ?? 0,
        quota.size,
        quota.rate,
        need,
        entry.isGuess ? GUESSED_PLAN : leastNeed,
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
}

/** The server's time of the charge that `entry` takes back. It is exact for a charge that came with a reservation. */
function chargedAt({ reserved, refundOf }: LimitEntry, clockOffset: number): number {
  if (!refundOf) return 0;
  const serverTime = refundOf.isReservation ? (reserved as Partial<ServerStatus>).serverTime : undefined;
  return serverTime ?? refundOf.at + clockOffset;
}
