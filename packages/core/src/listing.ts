/** Reads meters from the store without their callers. */

import { setImmediate as nextTurn } from 'node:timers/promises';
import { callerOf } from './call.js';
import type { Clock } from './clock.js';
import type { Credentials } from './credentials.js';
import type { Limit } from './limits/limit.js';
import { inMeterUnits, inOwnUnits, type Unit } from './limits/options.js';
import { anchorOf, type Period } from './limits/period.js';
import { overrideAt, type Quota, quotaOf, shareOf, withTerms } from './limits/quota.js';
import { type Account, ALERTED, createAccount, meterOf, NEARLY_SPENT, RATE, USED } from './meters/account.js';
import { entryFor, type LimitEntry, type MeterStatus } from './meters/entry.js';
import { creditOf } from './meters/grants.js';
import { inspect } from './meters/operations.js';
import { forReading, update } from './meters/upkeep.js';
import { LimitError, refusal } from './refusal.js';
import { type MeterReport, reportOf } from './reports.js';
import type { Store } from './stores/store.js';

export interface ListOptions {
  /** The name of one limit. By default all are listed. */
  limit?: string;
  /** Whose meters: a key, or the value of the label or model that the limit is shared by. */
  scope?: string;
}

export interface ListedMeter extends MeterReport {
  /** Whether all of it is used. From 95%, it is enough that under a cent is left, or that it has announced 100%. */
  readonly isSpent: boolean;
  readonly isOverridden: boolean;
  /** The amount that replaces the limit's own, and when that ends. */
  readonly override: { readonly amount: number; readonly until: Date | undefined } | undefined;
  /** The grants that have anything left, in the order in which they are spent. */
  readonly grants: readonly ListedGrant[];
}

export interface ListedGrant {
  /** What `revoke` takes. It is `undefined` for grants that have been merged into one. */
  readonly id: string | undefined;
  readonly remaining: number;
  /** It is `undefined` if the grant never ends. */
  readonly until: Date | undefined;
}

const ONE_CENT = inMeterUnits('usd', 0.01);
const NOBODY = callerOf({});

export async function* listMeters(
  store: Store,
  credentials: Credentials,
  clock: Clock,
  limits: readonly Limit[],
  given?: string,
): AsyncGenerator<ListedMeter> {
  const list = listerOf(store);
  const key = given && ((await credentials.resolve({ key: given })).key as string);
  for (const limit of limits) {
    const isForAll = limit.by.length === 0;
    if (isForAll && given) continue;
    const wanted = isForAll ? '' : given && limit.currentScope(limit.by.includes('key') ? key! : given);
    let isUnused = true;
    for await (const batch of list(limit, wanted)) {
      const accounts = batch.filter(([scope]) => wanted === undefined || scope === wanted);
      isUnused &&= accounts.length === 0;
      const now = clock.now();
      for (const meter of accounts.flatMap(([scope, account]) => metersOf(limit, scope, account, now))) yield meter;
      await nextTurn();
    }
    if (isForAll && isUnused) yield* metersOf(limit, '', createAccount(limit, clock.now()), clock.now());
  }
}

/** Reads the account that a store has under a scope. An account that has emptied is as good as new. */
export async function storedEntries(store: Store, limit: Limit, scope: string, now: number): Promise<LimitEntry[]> {
  let stored: Account | undefined;
  for await (const batch of listerOf(store)(limit, scope)) stored ??= batch.find(([each]) => each === scope)?.[1];
  const { entries } = upToDate(limit, stored ?? createAccount(limit, now), now);
  return entries.map((entry) => ({ ...entry, scope }));
}

function listerOf(store: Store): NonNullable<Store['list']> {
  if (store.list) return store.list.bind(store);
  throw new LimitError(refusal('store_unavailable', 'This store cannot list its meters.', undefined, Infinity));
}

/** The account as it is now, and an entry for each of its meters, by its own anchor and its latest amounts. */
function upToDate(limit: Limit, stored: Account, now: number): { account: Account; entries: LimitEntry[] } {
  const anchor = limit.hasAnchorFunction ? anchorOf(stored.period) : undefined;
  const period = anchor === undefined ? limit.period : limit.periodAnchoredAt(anchor);
  const account = forReading(stored);
  update(account, limit, period, now);
  const entries = limit.units.map((unit, index) => {
    return entryFor(limit, NOBODY, withTerms(storedQuota(limit, unit, index, period, account), account.terms, now), 0);
  });
  return { account, entries };
}

/** A meter with nothing used, held, granted or overridden is left out, unless it is everyone's and its size is known. */
function metersOf(limit: Limit, storedScope: string, stored: Account, now: number): ListedMeter[] {
  const { account, entries } = upToDate(limit, stored, now);
  // An old release may have stored a secret as it is.
  const scope = limit.currentScope(storedScope);

  const accounts = entries.map(() => account);
  const meters: ListedMeter[] = [];
  for (const status of inspect(entries, accounts, now).meters) {
    const { quota } = status.entry;
    const override = overrideOf(account, quota.unit, now);
    const isOverridden = override !== undefined;
    const isKnownToMatter = isOverridden || (quota.size > 0 && (limit.by.length === 0 || account.terms !== undefined));
    if (quota.size === Infinity || (status.room >= Math.floor(quota.size) && !isKnownToMatter)) continue;
    const report = reportOf(status, now, scope);
    const grants = grantsOf(account, report);
    meters.push(Object.assign(report, { isSpent: isSpent(status, account), isOverridden, override, grants }));
  }
  return meters;
}

const dateOf = (time: number | undefined): Date | undefined => (time === undefined ? undefined : new Date(time));

function overrideOf({ terms }: Account, unit: Unit, now: number): ListedMeter['override'] {
  const amount = overrideAt(now, terms)[unit];
  return amount === undefined ? undefined : { amount: inOwnUnits(unit, amount), until: dateOf(terms!.override!.until) };
}

function grantsOf(account: Account, { unit, resetsAt }: MeterReport): ListedGrant[] {
  const unspent = creditOf(account, unit)?.grants.filter(({ left }) => left > 0) ?? [];
  return unspent.map(({ id, left, until, isTopUp }) => ({
    id,
    remaining: inOwnUnits(unit, left),
    until: isTopUp ? resetsAt : dateOf(until),
  }));
}

/** An amount function needs a caller. The account has the rate that it gave at the latest call, and so the amount. */
function storedQuota(limit: Limit, unit: Unit, index: number, period: Period, account: Account): Quota {
  const { [unit]: option, burst: bursts } = limit.options;
  const burst = unit === 'concurrency' ? undefined : bursts?.[unit];
  const rate = account.cells[meterOf(account, unit) + RATE]!;
  const amount = typeof option === 'number' ? inMeterUnits(unit, option) : Number((rate * period.ms).toPrecision(14));
  return quotaOf(unit, index, amount, typeof burst === 'number' ? inMeterUnits(unit, burst) : amount, period);
}

/** A budget stops short of its amount, because the last of it cannot pay for a call. */
function isSpent(status: MeterStatus, account: Account): boolean {
  const { limit, quota } = status.entry;
  const meter = meterOf(account, quota.unit);
  const used = account.cells[meter + USED]! - (status.excess ?? 0);
  const hasRefused = quota.period.kind === 'calendar' && account.cells[meter + ALERTED]! >= 1;
  const isDownToCents = limit.isBudget && quota.unit === 'usd' && quota.size - used < ONE_CENT;
  return used >= quota.size || ((hasRefused || isDownToCents) && shareOf(quota, used) >= NEARLY_SPENT);
}
