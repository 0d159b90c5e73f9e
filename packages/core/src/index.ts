export {
  type Estimate,
  type EstimateOptions,
  estimate,
  type Price,
  readUsage,
  type TokenCounter,
  type Usage,
  updatePrices,
} from '@tokenweir/llm';
export type { Amounts } from './adjustments.js';
export type { GrantOptions, RevokeOptions } from './amendments/grant.js';
export type { OverrideOptions } from './amendments/override.js';
export type { Call, Caller, Labels, Priority } from './call.js';
export type { Clock } from './clock.js';
export type { LimiterEvents } from './events.js';
export { type FakeClock, fakeClock } from './fake-clock.js';
export type { Lease, NextCall } from './lease/lease.js';
export type { UsageReport } from './lease/usage.js';
export { type Attempt, createLimiter, type Limiter } from './limiter.js';
export type { LimitOptions } from './limits/options.js';
export type { ListedGrant, ListedMeter, ListOptions } from './listing.js';
export type { LimiterOptions } from './options.js';
export { LimitError, type Refusal, type RefusalCode } from './refusal.js';
export type { MeterReport, Remaining, Stats, Status } from './reports.js';
export { fileStore } from './stores/file.js';
export { memoryStore } from './stores/memory.js';
export type { Store } from './stores/store.js';
