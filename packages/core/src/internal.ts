/** What the other packages of tokenweir use. It is not public. */

export { type Call, type Labels, type Priority, priorityOf, quantity, weightOf } from './call.js';
export type { Claim, Draw } from './claim.js';
export type { Clock } from './clock.js';
export { type Engine, LIMITER_FIELDS, type LimiterOptions } from './engine.js';
export type { ThresholdEvent } from './events.js';
export { type Lease, type NextCall, Reservation } from './lease.js';
export { engineOf, Limiter } from './limiter.js';
export type { Limit } from './limits/limit.js';
export { countsTokens, type LimitOptions } from './limits/options.js';
export { type MaybePromise, then } from './maybe-promise.js';
export { LimitError, type Refusal, refusal } from './refusal.js';
export type { Size, Ticket } from './ticket.js';
export { NO_USAGE, type UsageReport } from './usage.js';
export { checkFields, checkType, type Duration, invalid, oneOf, toMilliseconds, wholeNumber } from './validate.js';
