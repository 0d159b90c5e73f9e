export type { Price } from '@tokenweir/llm';
export {
  type Estimate,
  type EstimateOptions,
  estimate,
  readUsage,
  type TokenCounter,
  type Usage,
} from '@tokenweir/llm';
export type { Call, Caller, Labels, Priority } from './call.js';
export type { Clock } from './clock.js';
export type { LimiterOptions } from './engine.js';
export type { LimiterEvents } from './events.js';
export { type FakeClock, fakeClock } from './fake-clock.js';
export type { Lease } from './lease.js';
export { type Attempt, createLimiter, type Limiter, type Remaining, type Stats } from './limiter.js';
export type { LimitOptions } from './limits/options.js';
export { LimitError, type RefusalCode } from './refusal.js';
export type { Store } from './store.js';
export { fileStore } from './stores/file.js';
export { memoryStore } from './stores/memory.js';
export type { UsageReport } from './usage.js';
