export type { Adapter, RequestLease } from './adapter.js';
export { Admission } from './admission.js';
export { type Context, currentContext, enableContext, runWith } from './context.js';
export { Gate } from './gate.js';
export { CREDENTIAL_HEADERS, keys, SECRET_HEADER } from './keys.js';
export { type Controls, controlsOf } from './middleware.js';
export type { RateLimitOptions, RouteOptions } from './options.js';
export { refusalOf, refusalResponse } from './refusal.js';
export { outputBeyond } from './settlement.js';
