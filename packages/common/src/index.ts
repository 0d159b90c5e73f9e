export { deferred, type MaybePromise, then } from './maybe-promise.js';
export {
  checkFields,
  checkType,
  type Duration,
  httpUrlOf,
  invalid,
  oneOf,
  toMilliseconds,
  wholeNumber,
} from './validate.js';
