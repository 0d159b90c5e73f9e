import { shareInstances } from '@tokenweir/common';
import ms from 'ms';
import { Reach } from './limits/by.js';
import { countsTokens, inOwnUnits, type Unit } from './limits/options.js';
import { isLifetime } from './limits/period.js';
import type { LimitEntry, MeterStatus } from './meters/entry.js';

/** Where several codes apply, the first is given. */
const STATUSES = {
  model_not_allowed: 403,
  request_too_large: 413,
  insufficient_quota: 402,
  rate_limit_exceeded: 429,
  rate_limit_local_timeout: 503,
  queue_full: 503,
  store_unavailable: 503,
} as const;

export type RefusalCode = keyof typeof STATUSES;

const PRECEDENCE = Object.keys(STATUSES);

/** The wait that is advised when it cannot be known, as when it depends on other calls ending. */
const UNKNOWN_WAIT_MS = 1000;

/** Why a call was not admitted. */
export interface Refusal {
  readonly ok: false;
  readonly code: RefusalCode;
  /** The HTTP status that stands for `code`. */
  readonly status: number;
  readonly message: string;
  /** The name of the limit that refused it, if one did. */
  readonly limit: string | undefined;
  /** How long to wait before trying again. It is `undefined` if that cannot help. */
  readonly retryAfterMs: number | undefined;
}

/** A refusal, as `acquire` and `extend` reject with it. */
export class LimitError extends Error implements Refusal {
  override readonly name = 'LimitError';
  readonly ok = false;
  readonly code: RefusalCode;
  readonly status: number;
  readonly limit: string | undefined;
  readonly retryAfterMs: number | undefined;

  constructor({ code, status, message, limit, retryAfterMs }: Refusal) {
    super(message);
    this.code = code;
    this.status = status;
    this.limit = limit;
    this.retryAfterMs = retryAfterMs;
  }

  /** `JSON.stringify` would otherwise leave out the message, as it does for any error. */
  toJSON(): Refusal & { name: string } {
    return { ...this, message: this.message };
  }
}

shareInstances(LimitError, 'LimitError');

function spell(waitMs: number): string {
  return waitMs <= 120_000 ? `${Math.ceil(waitMs / 1000)} s` : `about ${ms(waitMs, { long: true })}`;
}

export function refusal(code: RefusalCode, reason: string, limit?: string, waitMs: number = UNKNOWN_WAIT_MS): Refusal {
  const retryAfterMs = code === 'request_too_large' || waitMs === Infinity ? undefined : Math.ceil(waitMs);
  const message = retryAfterMs === undefined ? reason : `${reason} Try again in ${spell(retryAfterMs)}.`;
  return { ok: false, code, status: STATUSES[code], message, limit, retryAfterMs };
}

export const UNAVAILABLE: Refusal = refusal(
  'store_unavailable',
  'The store of limits is down, or has no room for another key.',
);
export const CLOSED: Refusal = refusal('store_unavailable', 'The limiter has been closed.');

const UNIT_NAMES: Readonly<Record<Unit, string>> = {
  requests: 'requests',
  tokens: 'tokens',
  inputTokens: 'input tokens',
  outputTokens: 'output tokens',
  usd: 'USD',
  concurrency: 'concurrent requests',
};

function outOfBudget({ limit, quota: { unit }, leastNeed }: LimitEntry): string {
  const hint = countsTokens(unit) ? ` To be served, it needs ${leastNeed} ${UNIT_NAMES[unit]}.` : '';
  return `Budget "${limit.name}" has too little left for this request.${hint}`;
}

/** Whether the entry is on a meter that never gets anything back. */
function isBalance({ quota }: LimitEntry): boolean {
  return isLifetime(quota.period) && quota.unit !== 'concurrency';
}

/** The refusal for entries that would not fit even an unused limit, or `undefined` if all would. */
export function refuseIfTooLarge(entries: readonly LimitEntry[]): Refusal | undefined {
  const entry = entries.find(({ need, quota }) => need > quota.size);
  if (!entry) return undefined;
  const { name } = entry.limit;
  const { unit, size } = entry.quota;
  // Only a grant can help, and a smaller request might still find the balance spent.
  if (isBalance(entry)) return refusal('insufficient_quota', outOfBudget(entry), name, Infinity);
  if (size === 0 && unit === 'usd') return refusal('insufficient_quota', `Budget "${name}" is 0.`, name, Infinity);
  if (size === 0) return refusal('request_too_large', `Limit "${name}" allows no ${UNIT_NAMES[unit]}.`, name);
  const needed = `${inOwnUnits(unit, entry.need)} ${UNIT_NAMES[unit]}`;
  const reason = `This request needs ${needed}, but limit "${name}" allows ${inOwnUnits(unit, size)}.`;
  // Clients take a 413 to be about bytes, and some show advice of their own in place of the message.
  return refusal(unit === 'usd' ? 'insufficient_quota' : 'request_too_large', reason, name, Infinity);
}

/**
 * The refusal for a call that these meters have no room for yet. `queueWaitOf` gives the wait behind the calls that are
 * queued for a meter, or `undefined` if there are none.
 */
export function refuseAsShort(
  meters: readonly MeterStatus[],
  queueWaitOf?: (status: MeterStatus) => number | undefined,
): Refusal {
  let chosen: { code: RefusalCode; entry: LimitEntry; waitMs: number } | undefined;
  let longestMs = 0;
  for (const status of meters) {
    const queueWaitMs = queueWaitOf?.(status);
    if (status.waitMs === 0 && queueWaitMs === undefined) continue;
    const waitMs = Math.max(advisedWaitMs(status), queueWaitMs ?? 0) || UNKNOWN_WAIT_MS;
    const code = codeFor(status);
    const order = chosen ? PRECEDENCE.indexOf(code) - PRECEDENCE.indexOf(chosen.code) : -1;
    if (order < 0 || (order === 0 && waitMs > chosen!.waitMs)) chosen = { code, entry: status.entry, waitMs };
    longestMs = Math.max(longestMs, waitMs);
  }
  if (!chosen) return refusal('rate_limit_local_timeout', 'The wait for capacity ran out.');
  const { name } = chosen.entry.limit;
  const unit = UNIT_NAMES[chosen.entry.quota.unit];
  const reasons: Partial<Record<RefusalCode, string>> = {
    insufficient_quota: outOfBudget(chosen.entry),
    rate_limit_exceeded: `Rate limit "${name}" reached for ${unit}.`,
    rate_limit_local_timeout: `The shared limit "${name}" has no room for more ${unit}.`,
  };
  return refusal(chosen.code, reasons[chosen.code]!, name, longestMs);
}

/** Holds are likely to be released long before a budget or a calendar period frees up, so that time is not advised on their account. */
function advisedWaitMs({ entry, waitMs, leastWaitMs }: MeterStatus): number {
  const waitsForHolds =
    waitMs === Infinity || (waitMs > 0 && (entry.limit.isBudget || entry.limit.period.kind === 'calendar'));
  return waitsForHolds ? Math.max(leastWaitMs, UNKNOWN_WAIT_MS) : waitMs;
}

/** Whether settled spend alone leaves too little of a budget, or of a lifetime balance in any unit. */
export function isOutOfBudget({ entry, leastWaitMs }: MeterStatus): boolean {
  return leastWaitMs > 0 && ((entry.quota.unit === 'usd' && entry.limit.isBudget) || isBalance(entry));
}

function codeFor(status: MeterStatus): RefusalCode {
  if (isOutOfBudget(status)) return 'insufficient_quota';
  return status.entry.limit.reach === Reach.everyone ? 'rate_limit_local_timeout' : 'rate_limit_exceeded';
}
