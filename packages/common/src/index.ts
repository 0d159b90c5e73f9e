export { asBuffer } from './bytes.js';
export { processWide, sharedSymbol, shareInstances } from './copies.js';
export { copyOf } from './copy.js';
export { Heap, type HeapItem } from './heap.js';
export { andThen, type Deferred, deferred, type MaybePromise } from './maybe-promise.js';
export { RecentMap } from './recent-map.js';
export { isKeyOfCredential, keyOfCredential, listsSecret, looksSecret, withoutScheme } from './secret.js';
export { asDigest, digestOf, isDigest, nameOf, shorten } from './shorten.js';
export { Departure, type Signal } from './signal.js';
export { within } from './time-limit.js';
export {
  checkFields,
  checkType,
  type Duration,
  httpUrlOf,
  invalid,
  oneOf,
  placeOf,
  toMilliseconds,
  wholeNumber,
} from './validate.js';
