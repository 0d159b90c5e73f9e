export type { Adapter, RequestLease } from './adapter.js';
export { Gate } from './gate.js';
export { keys } from './keys.js';
export { type Controls, controlsOf } from './middleware.js';
export type { RateLimitOptions, RouteOptions } from './options.js';
