import type { LimiterOptions, LimitOptions } from 'tokenweir';
import type { Channel } from 'tokenweir/monitor';
import type { ProxyOptions, UpstreamOptions } from 'tokenweir/upstream';

/** What the operator has set, in a file or in the environment. It has been checked. */
export interface Config {
  readonly upstream: Pick<UpstreamOptions, 'targets' | 'routes'>;
  readonly proxy: ProxyOptions;
  /** These come on top of the limits of keys and teams. A call's key is its key's id, and it has the label `team`. */
  readonly limits: readonly LimitOptions[];
  readonly prices: LimiterOptions['prices'];
  readonly maxWait: LimiterOptions['maxWait'];
  readonly alerts: readonly Channel[];
  /** How long the ledger's rows are kept. By default they stay. */
  readonly retentionMs: number | undefined;
}
