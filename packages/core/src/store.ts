/** What a store is written with. `tokenweir/store` is the public part of it. */

export type { Limit } from './limits/limit.js';
export { UNITS } from './limits/options.js';
export { spanAt } from './limits/period.js';
export { type Account, createAccount } from './meters/account.js';
export { type Crossing, type LimitEntry, type MeterStatus, type Reading, reversalOf } from './meters/entry.js';
export { apply, inspect, reserve } from './meters/operations.js';
export { forfeitHolds, msUntilEmpty } from './meters/upkeep.js';
export { type Store, type StoreHost, type Turn, UNAVAILABLE_READING } from './stores/store.js';
