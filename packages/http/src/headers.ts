import { type Claim, countsTokens, type Draw } from '@tokenweir/core/internal';

export type HeaderStyle = boolean | 'ietf';

/** The names that OpenAI uses. A proxied provider's values for them describe the whole account, not this client. */
export const PROVIDER_HEADERS: readonly string[] = ['requests', 'tokens'].flatMap((unit) =>
  ['limit', 'remaining', 'reset'].map((part) => `x-ratelimit-${part}-${unit}`),
);

const sizeOf = ({ quota }: Draw): string => String(Math.floor(quota.size));
const roomOf = ({ room }: Draw): string => String(Math.max(room, 0));
const resetOf = ({ resetMs }: Draw): string => (resetMs > 0 && resetMs < 1000 ? `${resetMs}ms` : `${resetMs / 1000}s`);

/** An RFC 9651 string. What it cannot hold, or would have to escape, is percent-encoded. */
function quoted(text: string): string {
  return `"${text.replace(/[^ !#-[\]-~]+/g, (part) => Buffer.from(part).toString('hex').replace(/../g, '%$&'))}"`;
}

function describeForIetf(headers: Record<string, string>, claims: readonly Claim[]): void {
  const policies: string[] = [];
  const states: string[] = [];
  for (const { limit, draws } of claims) {
    for (const { quota, room, resetMs } of draws) {
      const { unit } = quota;
      if (unit === 'usd') continue;
      const name = quoted(unit === 'requests' ? limit.name : `${limit.name}-${unit}`);
      const window = unit === 'concurrency' ? '' : `;w=${Math.ceil(limit.period.ms / 1000)}`;
      const counted = unit === 'requests' ? '' : `;qu="${unit === 'concurrency' ? 'concurrent-requests' : 'tokens'}"`;
      policies.push(`${name};q=${Math.floor(quota.amount)}${counted}${window}`);
      // Draft 11 calls these `r` and `t`, draft 12 `a` and `w`, and each ignores the other's.
      const left = Math.max(room, 0);
      const seconds = Math.ceil(resetMs / 1000);
      states.push(`${name};r=${left};t=${seconds};a=${left};w=${seconds}`);
    }
  }
  if (policies.length === 0) return;
  headers['ratelimit-policy'] = policies.join(', ');
  headers.ratelimit = states.join(', ');
}

/** The headers for the tightest limits, by the store's last reading of `claims`. */
export function limitHeaders(claims: readonly Claim[], style: HeaderStyle): Record<string, string> {
  const headers: Record<string, string> = {};
  if (style === false) return headers;
  let requests: Draw | undefined;
  let tokens: Draw | undefined;
  for (const { draws } of claims) {
    for (const draw of draws) {
      if (draw.quota.unit === 'requests' && draw.room < (requests?.room ?? Infinity)) requests = draw;
      if (countsTokens(draw.quota.unit) && draw.room < (tokens?.room ?? Infinity)) tokens = draw;
    }
  }
  if (requests) {
    headers['x-ratelimit-limit-requests'] = sizeOf(requests);
    headers['x-ratelimit-remaining-requests'] = roomOf(requests);
    headers['x-ratelimit-reset-requests'] = resetOf(requests);
  }
  if (tokens) {
    headers['x-ratelimit-limit-tokens'] = sizeOf(tokens);
    headers['x-ratelimit-remaining-tokens'] = roomOf(tokens);
    headers['x-ratelimit-reset-tokens'] = resetOf(tokens);
  }
  if (style === 'ietf') describeForIetf(headers, claims);
  return headers;
}
