/** What `http` and `upstream` use beyond the public names. A limiter's door leads to all the rest. */

export type { Plan } from './admission/plan.js';
export { modelsOfRoute, type RouteTable, upstreamRoutes } from './admission/routes.js';
export type { Ticket } from './admission/ticket.js';
export { callerOf, checkCall } from './call.js';
export { type Door, doorOf } from './door.js';
export type { Trip } from './lease/call-record.js';
export { type CallOptions, MeteredLease, type WatchedCall } from './lease/metered-lease.js';
export { shadowFailure } from './lease/shadows.js';
export type { UpstreamCall } from './lease/upstream-call.js';
export { Limiter } from './limiter.js';
export type { Limit } from './limits/limit.js';
export { compileWhen } from './limits/when.js';
export type { MeterStatus } from './meters/entry.js';
export { LIMITER_FIELDS } from './options.js';
export { refusal } from './refusal.js';
