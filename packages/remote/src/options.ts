import { type Duration, invalid, oneOf, toMilliseconds } from '@tokenweir/common';

export type OnStoreError = 'fallback' | 'refuse' | 'allow';

export interface RemoteOptions {
  /** How long the server may take to answer. Default 250 ms for Redis, and 1 s for PostgreSQL. */
  timeout?: Duration;
  /** How long a silent process keeps its slots and holds. Default `'30s'`. */
  leasePeriod?: Duration;
  /** While the server is down, `'fallback'` (the default) keeps rate limits in this process and refuses for budgets. */
  onStoreError?: OnStoreError;
  /** `'limiter'` has the meters go by the limiter's clock, and `'server'` by the server's. */
  time?: 'server' | 'limiter';
}

export const REMOTE_FIELDS: readonly string[] = ['timeout', 'leasePeriod', 'onStoreError', 'time'];

export interface RemoteSettings {
  readonly timeoutMs: number;
  readonly leaseMs: number;
  readonly onStoreError: OnStoreError;
  readonly time: RemoteOptions['time'];
}

function positive(option: string, value: Duration): number {
  const ms = Math.ceil(toMilliseconds(option, value));
  if (ms === 0 || ms > 2 ** 31) throw invalid(option, 'a duration above 0 and below 24 days', value);
  return ms;
}

export function remoteSettings(options: RemoteOptions, defaultTimeoutMs: number): RemoteSettings {
  const { timeout = defaultTimeoutMs, leasePeriod = '30s' } = options;
  return {
    timeoutMs: positive('timeout', timeout),
    leaseMs: positive('leasePeriod', leasePeriod),
    onStoreError: oneOf('onStoreError', options.onStoreError ?? 'fallback', ['fallback', 'refuse', 'allow']),
    time: options.time === undefined ? undefined : oneOf('time', options.time, ['server', 'limiter'] as const),
  };
}
