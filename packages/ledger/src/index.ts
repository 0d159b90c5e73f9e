export { type Ledger, type LedgerOptions, ledger } from './ledger.js';
export type { Group, Query, Where } from './query.js';
export type { Totals } from './totals.js';
