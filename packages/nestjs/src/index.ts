export { Limiter } from '@tokenweir/core/internal';
export { keys, type RequestLease, refusalOf } from '@tokenweir/http';
export { CurrentLease, RateLimit, SkipRateLimit } from './decorators.js';
export { TokenweirModule } from './module.js';
export type { RateLimitOptions, RouteOptions } from './platform.js';
