import {
  type Claim,
  type Draw,
  type Limit,
  type Outcome,
  type StoreHost,
  spanAt,
  UNITS,
} from '../../core/dist/internal.js';
import { type Action, KIND_CODES } from './script.js';

const CLAIM_BYTES = 18;
const DRAW_BYTES = 65;
/** Keeps each script call short, and lets the server work on one batch while this process reads another. */
const MAX_CLAIMS = 100;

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
  /** Set to run it at that time, in place of the server's. */
  readonly time: number | undefined;
  readonly questions: Question[] = [];
  readonly #keys = new Map<string, number>();
  readonly #limits: Limit[] = [];
  /** By position, the draws that can reach a threshold. */
  #watched: Map<number, { claim: Claim; draw: Draw }> | undefined;
  #bytes = Buffer.allocUnsafe(1024);
  #view = new DataView(this.#bytes.buffer, this.#bytes.byteOffset);
  #length = 0;
  #claims = 0;

  constructor(time: number | undefined) {
    this.time = time;
  }

  get isFull(): boolean {
    return this.#claims >= MAX_CLAIMS;
  }

  get keys(): Iterable<string> {
    return this.#keys.keys();
  }

  get bytes(): Buffer {
    return this.#bytes.subarray(0, this.#length);
  }

  limitsJson(now: number): string {
    return `[${this.#limits.map((limit) => descriptionOf(limit, now))}]`;
  }

  /** `claimsInAll` says how many claims, from this one on, stand or fall together. */
  write(action: Action, claim: Claim, key: string, claimsInAll: number): void {
    const { limit, draws } = claim;
    const view = this.#reserve(CLAIM_BYTES + draws.length * DRAW_BYTES);
    if (!this.#keys.has(key)) this.#keys.set(key, this.#keys.size + 1);
    let at = this.#length;
    view.setUint8(at, action);
    view.setUint8(at + 1, claim.isAwaited ? 1 : 0);
    view.setUint16(at + 2, claimsInAll, true);
    view.setUint16(at + 4, this.#keys.get(key)!, true);
    view.setUint16(at + 6, this.#limits.indexOf(limit) + 1 || this.#limits.push(limit), true);
    view.setUint16(at + 8, draws.length, true);
    view.setFloat64(at + 10, claim.opens, true);
    at += CLAIM_BYTES;
    for (const draw of draws) {
      if (limit.alertAt.length > 0) this.#watched = (this.#watched ?? new Map()).set(at + 1, { claim, draw });
      view.setUint8(at, UNITS.indexOf(draw.quota.unit));
      view.setFloat64(at + 1, draw.quota.size, true);
      view.setFloat64(at + 9, draw.need, true);
      view.setFloat64(at + 17, draw.quota.rate, true);
      view.setFloat64(at + 25, draw.charge, true);
      view.setFloat64(at + 33, draw.hold, true);
      view.setFloat64(at + 41, draw.charged, true);
      view.setFloat64(at + 49, draw.chargedAt, true);
      view.setFloat64(at + 57, draw.mark, true);
      at += DRAW_BYTES;
    }
    this.#length = at;
    this.#claims++;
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

  #reserve(bytes: number): DataView {
    if (this.#length + bytes > this.#bytes.length) {
      const grown = Buffer.allocUnsafe(4 * (this.#length + bytes));
      this.#bytes.copy(grown, 0, 0, this.#length);
      this.#bytes = grown;
      this.#view = new DataView(grown.buffer, grown.byteOffset);
    }
    return this.#view;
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
