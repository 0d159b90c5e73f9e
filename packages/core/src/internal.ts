/** What the other packages of tokenweir use. It is not public. */

export { type Amounts, adjustment } from './adjustments.js';
export {
  type Call,
  type Caller,
  type Labels,
  modelOf,
  PRIORITIES,
  type Priority,
  priorityOf,
  quantity,
  weightOf,
} from './call.js';
export { Claim, Draw } from './claim.js';
export type { Clock } from './clock.js';
export { type Answer, Engine, LIMITER_FIELDS, type LimiterOptions } from './engine.js';
export type { SettleEvent, ThresholdEvent } from './events.js';
export { type Lease, type NextCall, Reservation } from './lease.js';
export { engineOf, Limiter } from './limiter.js';
export { Reach, shorten } from './limits/by.js';
export type { Limit } from './limits/limit.js';
export { countsTokens, inOwnUnits, type LimitOptions, UNITS } from './limits/options.js';
export { spanAt } from './limits/period.js';
export { compileWhen } from './limits/when.js';
export { NEARLY_SPENT, TOLERANCE } from './meters/account.js';
export { LimitError, type Refusal, refusal } from './refusal.js';
export type { Outcome, Store, StoreHost } from './store.js';
export { MemoryStore } from './stores/memory.js';
export { runsOutAt } from './thresholds.js';
export { type Size, Ticket } from './ticket.js';
export { NO_USAGE, type Source, type UsageReport } from './usage.js';
