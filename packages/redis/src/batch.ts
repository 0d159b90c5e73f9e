import {
  type Claim,
  type Draw,
  type Limit,
  type Outcome,
  type StoreHost,
  spanAt,
  UNITS,
} from '@tokenweir/core/internal';
import { Action, KIND_CODES } from './script.js';

/** Keeps each script call short, and lets the server work on one batch while this process reads another. */
const MAX_CELLS = 2400;

/** A reservation or inspection that awaits its readings. */
export interface Question {
  readonly claims: readonly Claim[];
  readonly draws: number;
  /** The answer, or `undefined` if the store has failed to give one in time. */
  readonly resolve: (outcome: Outcome | undefined) => void;
  /** Set once it has been given up on: the change that undoes it, should it turn out to have been taken. */
  undo: readonly Claim[] | undefined;
}

type Reply = [
  now?: number,
  readings?: number[],
  crossings?: [position: number, used: number, from: number, to: number][],
];

function describe({ units, period, alertAt }: Limit, now: number): object {
  const common = {
    kind: KIND_CODES[period.kind],
    ms: period.ms,
    units: units.reduce((set, unit) => set | (1 << UNITS.indexOf(unit)), 0),
  };
  if (period.kind !== 'calendar') return common;
  // The server picks among three periods by its own clock.
  const { start, end } = spanAt(period, now);
  return { ...common, alertAt, bounds: [spanAt(period, start - 1).start, start, end, spanAt(period, end).end] };
}

const descriptions = new WeakMap<Limit, { json: string; validFor: number }>();

function descriptionOf(limit: Limit, now: number): string {
  const validFor = limit.period.kind === 'calendar' ? spanAt(limit.period, now).start : 0;
  let known = descriptions.get(limit);
  if (known?.validFor !== validFor) {
    known = { json: JSON.stringify(describe(limit, now)), validFor };
    descriptions.set(limit, known);
  }
  return known.json;
}

/** The operations of one script call, in the script's binary form, and the reading of its reply. */
export class Batch {
  sequence = 0;
  /** Checks of the timeout that it has been through unanswered. */
  age = 0;
  /** Whether it tells the store that this process is alive. */
  renews = false;
  /** Set to run it at that time, in place of the server's. */
  readonly time: number | undefined;
  readonly questions: Question[] = [];
  readonly #keys = new Map<string, number>();
  readonly #limits: Limit[] = [];
  /** By position, the draws that can reach a threshold. */
  #watched: Map<number, { claim: Claim; draw: Draw }> | undefined;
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
    const cells = this.#cells;
    const bytes = Buffer.allocUnsafe(cells.length * 8);
    const view = new DataView(bytes.buffer, bytes.byteOffset);
    for (let index = 0; index < cells.length; index++) view.setFloat64(index * 8, cells[index]!, true);
    return bytes;
  }

  limitsJson(now: number): string {
    return `[${this.#limits.map((limit) => descriptionOf(limit, now))}]`;
  }

  /** `claimsInAll` says how many claims, from this one on, stand or fall together. */
  write(action: Action, claim: Claim, key: string, claimsInAll: number): void {
    const { limit, draws } = claim;
    const cells = this.#cells;
    let keyNumber = this.#keys.get(key);
    if (keyNumber === undefined) {
      keyNumber = this.#keys.size + 1;
      this.#keys.set(key, keyNumber);
    }
    const limitNumber = this.#limits.indexOf(limit) + 1 || this.#limits.push(limit);
    const drawCount =
      cells.push(action, claimsInAll, keyNumber, limitNumber, 0, claim.opens, claim.isAwaited ? 1 : 0) - 3;
    for (const draw of draws) {
      const { quota, need, charge, hold, charged, chargedAt, mark } = draw;
      if (action === Action.apply && charge === 0 && hold === 0) continue;
      cells[drawCount]!++;
      if (limit.alertAt.length > 0) this.#watched = (this.#watched ?? new Map()).set(cells.length + 1, { claim, draw });
      cells.push(UNITS.indexOf(quota.unit), quota.size, need, quota.rate, charge, hold, charged, chargedAt, mark);
    }
  }

  /** Answers the questions. Returns the server's time, and the changes that undo reservations which landed too late. */
  read(reply: unknown, host: StoreHost): { now: number | undefined; undo: Claim[] } {
    const [now, readings = [], crossings = []] = reply as Reply;
    const undo: Claim[] = [];
    let at = 0;
    for (const question of this.questions) {
      const isTaken = readings[at++] === 1;
      // A claim that was given up on is in other hands by now, so its readings go to its undoing.
      if (isTaken) readTaken(question.undo ?? question.claims, readings, at, now!);
      else if (!question.undo) readShort(question.claims, readings, at);
      at += question.draws * (isTaken ? 3 : 4);
      if (!question.undo) question.resolve(now === undefined ? undefined : isTaken ? 'taken' : 'short');
      else if (isTaken) undo.push(...question.undo);
    }
    for (const [position, used, from, to] of crossings) {
      const { claim, draw } = this.#watched!.get(position)!;
      const { alertAt } = claim.limit;
      host.onCrossing({ claim, draw, used, from: alertAt[from - 1] ?? 0, to: alertAt[to - 1]! });
    }
    return { now, undo };
  }
}

function readTaken(claims: readonly Claim[], readings: readonly number[], start: number, now: number): void {
  let at = start;
  for (const { draws } of claims) {
    for (const draw of draws) {
      draw.room = Math.floor(draw.quota.size - readings[at++]!);
      draw.resetMs = readings[at++]!;
      const mark = readings[at++]!;
      draw.mark = draw.charge === 0 ? 0 : mark;
      draw.chargedAt = now;
    }
  }
}

/** The script gives -1 for never. */
const orNever = (waitMs: number): number => (waitMs < 0 ? Infinity : waitMs);

function readShort(claims: readonly Claim[], readings: readonly number[], start: number): void {
  let at = start;
  for (const { draws } of claims) {
    for (const draw of draws) {
      draw.room = Math.floor(draw.quota.size - readings[at++]!);
      draw.resetMs = orNever(readings[at++]!);
      draw.waitMs = orNever(readings[at++]!);
      draw.leastWaitMs = orNever(readings[at++]!);
    }
  }
}
