/** What a store is written with. `tokenweir/store` is the public part of it. */

export { systemClock } from './clock.js';
export { spanAt } from './limits/calendar.js';
export type { Limit } from './limits/limit.js';
export { UNITS } from './limits/options.js';
export { isLifetime, type Period } from './limits/period.js';
export type { Terms } from './limits/quota.js';
export { type Account, createAccount, meterOf, RATE } from './meters/account.js';
export { type Amendment, type AmendOutcome, amend } from './meters/amendment.js';
export {
  type Crossing,
  type LimitEntry,
  type MeterStatus,
  type Reading,
  reversalOf,
  underLimit,
} from './meters/entry.js';
export { noteHolds, recoverHolds } from './meters/holders.js';
export { apply, inspect, reserve } from './meters/operations.js';
export { advance, forfeitHolds, mergeInto, msUntilEmpty } from './meters/upkeep.js';
export { LimitError, UNAVAILABLE } from './refusal.js';
export { FileLock } from './stores/file-lock.js';
export { type ScopedAccount, type Store, type StoreHost, type Turn, UNAVAILABLE_READING } from './stores/store.js';
