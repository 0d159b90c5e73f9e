import ms from 'ms';
import type { Claim, Draw } from './claim.js';
import { Reach } from './limits/by.js';
import { inOwnUnits, type Unit } from './limits/options.js';

/** In order of precedence, where several apply. */
const STATUSES = {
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
  /** `undefined` if trying again cannot help. */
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
}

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

/** The refusal for claims that would not fit even an unused limit. */
export function refuseIfTooLarge(claims: readonly Claim[]): Refusal | undefined {
  for (let index = 0; index < claims.length; index++) {
    const { limit, draws } = claims[index]!;
    for (let at = 0; at < draws.length; at++)
      if (draws[at]!.need > draws[at]!.quota.size) return tooLarge(limit.name, draws[at]!);
  }
  return undefined;
}

function tooLarge(limit: string, { quota: { unit, size }, need }: Draw): Refusal {
  if (size === 0 && unit === 'usd') return refusal('insufficient_quota', `Budget "${limit}" is 0.`, limit, Infinity);
  const needed = `${inOwnUnits(unit, need)} ${UNIT_NAMES[unit]}`;
  return refusal(
    'request_too_large',
    `This request needs ${needed}, but limit "${limit}" allows ${inOwnUnits(unit, size)}.`,
    limit,
  );
}

/**
 * The refusal for claims that are short, by the store's last reading. `queueWaitOf` gives a draw's wait behind the
 * calls that are queued for its meter, or `undefined` if there are none.
 */
export function refuseAsShort(
  claims: readonly Claim[],
  queueWaitOf: (claim: Claim, draw: Draw) => number | undefined,
): Refusal {
  let chosen: { code: RefusalCode; claim: Claim; draw: Draw; waitMs: number } | undefined;
  let longestMs = 0;
  for (const claim of claims) {
    for (const draw of claim.draws) {
      const queueWaitMs = queueWaitOf(claim, draw);
      if (draw.waitMs === 0 && queueWaitMs === undefined) continue;
      const waitsForHolds = draw.waitMs === Infinity || (draw.waitMs > 0 && claim.limit.period.kind === 'calendar');
      const ownWaitMs = waitsForHolds ? Math.max(draw.leastWaitMs, UNKNOWN_WAIT_MS) : draw.waitMs;
      const waitMs = Math.max(ownWaitMs, queueWaitMs ?? 0) || UNKNOWN_WAIT_MS;
      const code = codeFor(claim, draw);
      const order = chosen ? PRECEDENCE.indexOf(code) - PRECEDENCE.indexOf(chosen.code) : -1;
      if (order < 0 || (order === 0 && waitMs > chosen!.waitMs)) chosen = { code, claim, draw, waitMs };
      longestMs = Math.max(longestMs, waitMs);
    }
  }
  if (!chosen) return refusal('rate_limit_local_timeout', 'The wait for capacity ran out.');
  const { name } = chosen.claim.limit;
  const unit = UNIT_NAMES[chosen.draw.quota.unit];
  const reasons: Partial<Record<RefusalCode, string>> = {
    insufficient_quota: `Budget "${name}" has too little left for this request.`,
    rate_limit_exceeded: `Rate limit "${name}" reached for ${unit}.`,
    rate_limit_local_timeout: `The shared limit "${name}" has no room for more ${unit}.`,
  };
  return refusal(chosen.code, reasons[chosen.code]!, name, longestMs);
}

/** Whether settled spend alone leaves too little of a budget. */
export function isOutOfBudget({ limit }: Claim, draw: Draw): boolean {
  return draw.leastWaitMs > 0 && draw.quota.unit === 'usd' && limit.period.kind === 'calendar';
}

function codeFor(claim: Claim, draw: Draw): RefusalCode {
  if (isOutOfBudget(claim, draw)) return 'insufficient_quota';
  return claim.limit.reach === Reach.everyone ? 'rate_limit_local_timeout' : 'rate_limit_exceeded';
}
