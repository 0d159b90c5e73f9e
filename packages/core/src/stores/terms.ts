/**
 * Grants and overrides are kept in the store, as an account's terms, but entries are sized in the process. So each entry
 * says which terms it was sized by. If the account has others, the store reserves nothing and shows them, and the limiter
 * asks again. Every process thus follows a change from its next call, and an account with no terms costs one comparison.
 */

import { andThen, type MaybePromise } from '@tokenweir/common';
import { isOnTerms, type Reading } from '../meters/entry.js';
import { UNAVAILABLE_READING } from './store.js';

/** A further question is needed only if the terms have changed again during the last one. */
const MAX_QUESTIONS = 20;

/** Whether any of the entries was sized by other terms than its account has. */
export function showsOtherTerms({ outcome, meters }: Reading): boolean {
  return outcome === 'unreserved' && meters.some(({ entry, terms }) => !isOnTerms(entry, terms));
}

/** Asks again until the reading is on its accounts' terms. `resize` has to put the entries under those that are now known. */
export function followTerms(
  reading: Reading,
  ask: () => MaybePromise<Reading>,
  resize: () => void,
  questions = 1,
): MaybePromise<Reading> {
  if (!showsOtherTerms(reading)) return reading;
  if (questions === MAX_QUESTIONS) return UNAVAILABLE_READING;
  for (const { entry, terms } of reading.meters)
    if (!isOnTerms(entry, terms)) entry.limit.learnTerms(entry.scope, terms);
  resize();
  return andThen(ask(), (next) => followTerms(next, ask, resize, questions + 1));
}
