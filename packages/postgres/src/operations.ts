/** Runs a batch's operations on its accounts, with the same arithmetic as the memory store. */

import {
  type Account,
  type Amendment,
  type AmendOutcome,
  amend,
  apply,
  type Crossing,
  createAccount,
  inspect,
  type LimitEntry,
  type MeterStatus,
  meterOf,
  noteHolds,
  RATE,
  type Reading,
  recoverHolds,
  reserve,
} from '@tokenweir/core/store';
import { Row } from './accounts.js';
import { idOf, type SafeJson } from './encoding.js';

export type Result = Reading | AmendOutcome | undefined;

export interface Operation {
  readonly action: 'reserve' | 'inspect' | 'apply' | 'fill' | 'amend';
  readonly entries: readonly LimitEntry[];
  readonly amendment: Amendment | undefined;
  /** When it was asked for, by the limiter's clock. */
  readonly at: number;
  /** Nobody waits for a change, nor for a question that has timed out. */
  resolve: ((result: Result) => void) | undefined;
}

export function isWanted({ action, resolve }: Operation): boolean {
  return resolve !== undefined || action === 'apply' || action === 'fill';
}

/** The status of a reservation, with the time at which the store charged it, and the id of the process that holds it. */
type StoredStatus = MeterStatus & { chargedAt?: number; heldBy?: string };

/** One attempt at some operations, from the rows that they need to their results. */
export class Batch {
  readonly rows: Map<SafeJson, Row> = new Map();
  readonly operations: readonly Operation[];
  readonly results: Result[] = [];
  readonly crossings: Crossing[] = [];
  /** For each operation, the row of each entry. */
  readonly #rowsOf: Row[][];
  #process = '';

  constructor(operations: readonly Operation[]) {
    this.operations = operations;
    this.#rowsOf = operations.map((operation) => this.#rowsFor(operation));
  }

  /** `serverTime` is `undefined` if the meters go by the limiter's clock. `lead` is how far the server's is ahead of that. */
  run(process: string, serverTime: number | undefined, lead: number): void {
    this.#process = process;
    for (const [index, operation] of this.operations.entries()) {
      this.results.push(this.#run(operation, this.#rowsOf[index]!, serverTime ?? operation.at, lead));
    }
  }

  #rowsFor({ action, entries }: Operation): Row[] {
    return entries.map(({ limit, scope }) => {
      const id = idOf(limit.name, scope);
      const row = this.rows.get(id) ?? new Row(id);
      this.rows.set(id, row);
      row.isLocked ||= action !== 'inspect';
      row.hasGrantIds ||= action === 'amend';
      return row;
    });
  }

  #run({ action, entries, amendment }: Operation, rows: readonly Row[], now: number, lead: number): Result {
    const accounts = rows.map((row, index) => {
      const { limit, quota } = entries[index]!;
      row.account ??= createAccount({ units: limit.units, period: quota.period }, now);
      return row.account;
    });
    if (action === 'inspect') return inspect(entries, accounts, now);
    if (action === 'reserve') return this.#reserve(entries, rows, accounts, now);
    for (const row of rows) row.isChanged = true;
    if (action === 'amend') return amend(amendment!, accounts[0]!, now, this.crossings);
    const changes =
      action === 'fill' ? untilFull(entries, accounts, now) : entries.map((entry) => inStoreTime(entry, lead));
    for (const [index, entry] of changes.entries()) this.#apply(entry, accounts[index]!, now);
    return undefined;
  }

  /**
   * A process takes a new id when the database has lost data. A call that was running then is released from the former id,
   * or it would be charged again when that is taken for dead.
   */
  #apply(entry: LimitEntry, account: Account, now: number): void {
    const heldBy = (entry.reserved as StoredStatus | undefined)?.heldBy ?? this.#process;
    const isFormer = heldBy !== this.#process;
    if (isFormer) {
      noteHolds(account, this.#process);
      recoverHolds(account, (id) => id === heldBy || !account.holders![id]!.forfeit, now);
    }
    apply([entry], [account], now, this.crossings);
    if (isFormer) noteHolds(account, heldBy);
  }

  #reserve(entries: readonly LimitEntry[], rows: readonly Row[], accounts: readonly Account[], now: number): Reading {
    const rates = entries.map(
      ({ quota }, index) => accounts[index]!.cells[meterOf(accounts[index]!, quota.unit) + RATE],
    );
    const crossed = this.crossings.length;
    const reading = reserve(entries, accounts, now, this.crossings);
    const isReserved = reading.outcome === 'reserved';
    for (const [index, status] of (reading.meters as readonly StoredStatus[]).entries()) {
      if (isReserved) {
        status.chargedAt = now;
        status.heldBy = this.#process;
      }
      // A refusal is saved only if it has raised an alert, or set a meter in use to drain at another rate.
      const isRateNew = status.resetMs > 0 && rates[index] !== status.entry.quota.rate;
      rows[index]!.isChanged ||= isReserved || isRateNew || this.crossings.length > crossed;
    }
    return reading;
  }
}

/** A refund says when its charge was made by the limiter's clock, and the meters go by the store's. */
function inStoreTime(entry: LimitEntry, lead: number): LimitEntry {
  const { refundOf, reserved } = entry;
  if (!refundOf) return entry;
  const exact = refundOf.isReservation ? (reserved as StoredStatus | undefined)?.chargedAt : undefined;
  return { ...entry, refundOf: { ...refundOf, at: exact ?? refundOf.at + lead } };
}

function untilFull(entries: readonly LimitEntry[], accounts: readonly Account[], now: number): LimitEntry[] {
  return inspect(entries, accounts, now).meters.map(({ entry, room, held }) => ({
    ...entry,
    charge: Math.max(Math.min(entry.charge, room + held), 0),
  }));
}
