/**
 * Grants and overrides are kept in the store, as an account's terms, but entries are sized in the process. So each entry
 * says which terms it was sized by. If the account has others, the store reserves nothing and shows them, and the limiter
 * asks again. Every process thus follows a change from its next call, and an account with no terms costs one comparison.
 */

import { isOnTerms, type Reading } from '../meters/entry.js';

/** A further question is needed only if the terms have changed again during the last one. */
export const MAX_QUESTIONS = 20;

/** Whether any entry was sized by other terms than its account has. Its limit then knows those, and it needs sizing again. */
export function learnsOtherTerms({ outcome, meters }: Reading): boolean {
  if (outcome !== 'unreserved') return false;
  const outdated = meters.filter(({ entry, terms }) => !isOnTerms(entry, terms));
  for (const { entry, terms } of outdated) entry.limit.learnTerms(entry.scope, terms);
  return outdated.length > 0;
}
