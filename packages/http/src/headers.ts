import type { MeteredLease, MeterStatus } from '@tokenweir/core/internal';

export interface HeaderOptions {
  readonly headers?: boolean | 'ietf';
  readonly usdHeaders?: boolean;
}

/** The names that OpenAI uses. A proxied provider's values for them describe the whole account, not this client. */
export const PROVIDER_HEADERS: readonly string[] = ['requests', 'tokens'].flatMap((unit) =>
  ['limit', 'remaining', 'reset'].map((part) => `x-ratelimit-${part}-${unit}`),
);

/** Tells the client that a budget has lowered its output cap, and to what. */
export const CAP_HEADER = 'x-tokenweir-max-output-tokens';

const sizeOf = ({ entry }: MeterStatus): string => String(Math.floor(entry.quota.size));
const roomOf = ({ room }: MeterStatus): string => String(Math.max(room, 0));
/** Six decimals, rounded down, so that a client never sees more than there is. */
const dollarsOf = (picodollars: number): string => String(Math.floor(picodollars / 1e6) / 1e6);
const canReset = ({ entry, resetMs }: MeterStatus): boolean => resetMs < Infinity && !entry.limit.isLifetime;
const resetOf = ({ resetMs }: MeterStatus): string =>
  resetMs > 0 && resetMs < 1000 ? `${resetMs}ms` : `${resetMs / 1000}s`;

/** An RFC 9651 string. What it cannot hold, or would have to escape, is percent-encoded. */
function quoted(text: string): string {
  return `"${text.replace(/[^ !#-[\]-~]+/g, (part) => Buffer.from(part).toString('hex').replace(/../g, '%$&'))}"`;
}

function describeForIetf(headers: Record<string, string>, meters: readonly MeterStatus[]): void {
  const policies: string[] = [];
  const states: string[] = [];
  for (const { entry, room, resetMs } of meters) {
    const { limit, quota } = entry;
    const { unit } = quota;
    if (unit === 'usd') continue;
    const name = quoted(unit === 'requests' ? limit.name : `${limit.name}-${unit}`);
    const isForEver = limit.isLifetime;
    const window = unit === 'concurrency' || isForEver ? '' : `;w=${Math.ceil(limit.period.ms / 1000)}`;
    const counted = unit === 'requests' ? '' : `;qu="${unit === 'concurrency' ? 'concurrent-requests' : 'tokens'}"`;
    policies.push(`${name};q=${Math.floor(quota.amount)}${counted}${window}`);
    // Draft 11 calls these `r` and `t`, draft 12 `a` and `w`, and each ignores the other's.
    const left = Math.max(room, 0);
    const seconds = Math.ceil(resetMs / 1000);
    states.push(isForEver ? `${name};r=${left};a=${left}` : `${name};r=${left};t=${seconds};a=${left};w=${seconds}`);
  }
  if (policies.length === 0) return;
  headers['ratelimit-policy'] = policies.join(', ');
  headers.ratelimit = states.join(', ');
}

/** Describes the caller's tightest limit on money. One that it shares, even with other callers who have no key, is left out. */
function describeMoney(headers: Record<string, string>, meters: readonly MeterStatus[], isReserved: boolean): void {
  // The call's own hold is a worst case, which would make the balance look far smaller than it is.
  const leftOf = ({ entry, room }: MeterStatus): number => Math.max(room + (isReserved ? entry.hold : 0), 0);
  const [tightest] = meters
    .filter(
      ({ entry: { limit, quota, caller } }) => quota.unit === 'usd' && limit.by.includes('key') && caller.key !== '',
    )
    .sort((one, other) => leftOf(one) - leftOf(other));
  if (!tightest) return;
  headers['x-ratelimit-limit-usd'] = dollarsOf(tightest.entry.quota.size);
  headers['x-ratelimit-remaining-usd'] = dollarsOf(leftOf(tightest));
  if (canReset(tightest)) headers['x-ratelimit-reset-usd'] = resetOf(tightest);
}

/**
 * What a request's calls have cost its caller, in dollars. The markup is the highest of the caller's own limits, or else of
 * the shared ones. It is `undefined` if nothing was charged, or only a hold.
 */
export function costOf({ charged: records }: MeteredLease): string | undefined {
  if (records.length === 0 || records.some(({ basis }) => basis === 'hold')) return undefined;
  let picodollars = 0;
  for (const record of records) {
    const priced = record.reservation.entries.filter(({ limit, quota }) => quota.unit === 'usd' && !limit.isShadow);
    const own = priced.filter(({ limit }) => limit.by.includes('key'));
    const amounts = (own.length > 0 ? own : priced).map((entry) => record.amountOn(entry));
    picodollars += amounts.length > 0 ? Math.max(...amounts) : record.cost.picodollars;
  }
  return (picodollars / 1e12).toFixed(12).replace(/\.?0+$/, '');
}

/** The headers for the tightest limits, among `meters`. It is `undefined` if the options ask for none. */
export function limitHeaders(
  meters: readonly MeterStatus[],
  { headers: style = true, usdHeaders }: HeaderOptions,
  isReserved: boolean,
): Record<string, string> | undefined {
  if (!style && !usdHeaders) return undefined;
  const headers: Record<string, string> = {};
  if (usdHeaders) describeMoney(headers, meters, isReserved);
  if (style) describeRates(headers, meters);
  if (style === 'ietf') describeForIetf(headers, meters);
  return headers;
}

function describeRates(headers: Record<string, string>, meters: readonly MeterStatus[]): void {
  let requests: MeterStatus | undefined;
  let tokens: MeterStatus | undefined;
  for (const status of meters) {
    const { unit } = status.entry.quota;
    const isTokens = unit === 'tokens' || unit === 'inputTokens' || unit === 'outputTokens';
    if (unit === 'requests' && status.room < (requests?.room ?? Infinity)) requests = status;
    if (isTokens && status.room < (tokens?.room ?? Infinity)) tokens = status;
  }
  if (requests) {
    headers['x-ratelimit-limit-requests'] = sizeOf(requests);
    headers['x-ratelimit-remaining-requests'] = roomOf(requests);
    if (canReset(requests)) headers['x-ratelimit-reset-requests'] = resetOf(requests);
  }
  if (tokens) {
    headers['x-ratelimit-limit-tokens'] = sizeOf(tokens);
    headers['x-ratelimit-remaining-tokens'] = roomOf(tokens);
    if (canReset(tokens)) headers['x-ratelimit-reset-tokens'] = resetOf(tokens);
  }
}
