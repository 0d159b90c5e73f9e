/** What `http` and `upstream` use beyond the public names. */

export type { CallSize, Decision } from './admission-request.js';
export { priorityOf, providerOf, quantity, weightOf } from './call.js';
export { type Engine, LIMITER_FIELDS } from './engine.js';
export { notePoll } from './lease/background.js';
export {
  bindTo,
  type Context,
  contextWatchers,
  currentContext,
  enableContext,
  isInstrumented,
  runWith,
  withoutContext,
} from './lease/context.js';
export { reservedOutput } from './lease/hold-size.js';
export { MeteredLease } from './lease/lease.js';
export { FAILED, type Outcome, UNSEEN } from './lease/outcome.js';
export type { UpstreamCall } from './lease/upstream-call.js';
export { readReport } from './lease/usage.js';
export { engineOf } from './limiter.js';
export type { Limit } from './limits/limit.js';
export { countsTokens, countsUsage, inOwnUnits } from './limits/options.js';
export { isLifetime } from './limits/period.js';
export { compileWhen } from './limits/when.js';
export { entryFor, type MeterStatus, usedOf } from './meters/entry.js';
export type { BufferedBody } from './queue/buffered-bodies.js';
export { refusal } from './refusal.js';
