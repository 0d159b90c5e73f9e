export { canDecode, decoderFor } from './decoding.js';
export {
  globalDispatcher,
  HAS_DISPATCHERS,
  intercept,
  interceptGlobalDispatchers,
  transportOf,
} from './dispatchers.js';
export { readForm } from './form.js';
export { installInterception } from './install.js';
export { type Enforcer, enforcers, type Forward, unseen, type Watcher } from './interception.js';
export * from './message.js';
export { ReplyReading } from './reading.js';
export { type CallKind, type Dialect, type KnownBody, ProviderRequest } from './request.js';
export { pipeReadable, toReadable, toResponse } from './streams.js';
export { TappedReply } from './tapped-reply.js';
export type { Dispatcher } from './undici.js';
