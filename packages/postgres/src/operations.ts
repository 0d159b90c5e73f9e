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
  RATE,
  type Reading,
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

/** The status of a reservation, with the time at which the store charged it. */
type TimedStatus = MeterStatus & { chargedAt?: number };

/** One attempt at some operations, from the rows that they need to their results. */
export class Batch {
  readonly rows: Map<SafeJson, Row> = new Map();
  readonly operations: readonly Operation[];
  readonly results: Result[] = [];
  readonly crossings: Crossing[] = [];
  /** For each operation, the row of each entry. */
  readonly #rowsOf: Row[][];

  constructor(operations: readonly Operation[]) {
    this.operations = operations;
    this.#rowsOf = operations.map((operation) => this.#rowsFor(operation));
  }

  /** `serverTime` is `undefined` if the meters go by the limiter's clock. `lead` is how far the server's is ahead of that. */
  run(serverTime: number | undefined, lead: number): void {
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
    if (action === 'amend') return amend(amendment!, accounts[0]!, now);
    const changes =
      action === 'fill' ? untilFull(entries, accounts, now) : entries.map((entry) => inStoreTime(entry, lead));
    apply(changes, accounts, now, this.crossings);
    return undefined;
  }

  #reserve(entries: readonly LimitEntry[], rows: readonly Row[], accounts: readonly Account[], now: number): Reading {
    const rates = entries.map(
      ({ quota }, index) => accounts[index]!.cells[meterOf(accounts[index]!, quota.unit) + RATE],
    );
    const crossed = this.crossings.length;
    const reading = reserve(entries, accounts, now, this.crossings);
    const isReserved = reading.outcome === 'reserved';
    for (const [index, status] of reading.meters.entries()) {
      if (isReserved) (status as TimedStatus).chargedAt = now;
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
  const exact = refundOf.isReservation ? (reserved as TimedStatus | undefined)?.chargedAt : undefined;
  return { ...entry, refundOf: { ...refundOf, at: exact ?? refundOf.at + lead } };
}

function untilFull(entries: readonly LimitEntry[], accounts: readonly Account[], now: number): LimitEntry[] {
  return inspect(entries, accounts, now).meters.map(({ entry, room, held }) => ({
    ...entry,
    charge: Math.max(Math.min(entry.charge, room + held), 0),
  }));
}
