export type { Entry } from './entry.js';
export type { FeedOptions, FeedPage } from './feed.js';
export { type Ledger, type LedgerOptions, ledger } from './ledger.js';
export type { PruneOptions } from './prune.js';
export type { Group, Query, Where } from './query.js';
export type { RecentQuery } from './recent.js';
export type { Totals } from './totals.js';
