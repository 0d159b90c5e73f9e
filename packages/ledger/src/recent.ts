import { checkFields } from '@tokenweir/common';
import type { Database } from '@tokenweir/sql';
import { Clauses } from './clauses.js';
import { CALL_ENTRY, checkTop, type Entry, entryOf } from './entry.js';
import { checkSelection, type Selection } from './query.js';
import { READ_TIMEOUT_MS } from './totals.js';
import { failed } from './warnings.js';

export interface RecentQuery extends Selection {
  /** How many calls to give. Default 50, and 10,000 at most. */
  top?: number;
}

const DEFAULT_CALLS = 50;
const NEWEST_FIRST = 'order by at desc, position desc nulls last';

/** What a reversal has in common with the row that it takes back, besides its key and time. */
function figuresOf(row: string): string {
  return `(coalesce(${row}.corrects, ${row}.event_id), ${row}.model, ${row}.target, ${row}.source, ${row}.response_id,
    abs(${row}.input_tokens), abs(${row}.output_tokens), abs(${row}.usd))`;
}

function orderOf(row: string): string {
  return `(coalesce(${row}.position, 0), ${row}.event_id, ${row}.line)`;
}

/** Reversals take back the earliest rows with their figures. They are not matched by id, as those of release 0.2.0 have none. */
const IS_STANDING = `calls = 0 or 0 < (
  select sum(sign(other.calls)) from tokenweir_calls as other
  where other.key = latest.key and other.at = latest.at and ${figuresOf('other')} is not distinct from ${figuresOf('latest')}
    and (other.calls < 0 or ${orderOf('other')} <= ${orderOf('latest')}))`;

export async function recentCalls(
  database: Database,
  query: RecentQuery,
  flush: () => Promise<void>,
): Promise<Entry[]> {
  checkFields('the query', query, ['from', 'to', 'where', 'timeZone', 'top']);
  const top = checkTop(query.top ?? DEFAULT_CALLS);
  const clauses = new Clauses(checkSelection(query));
  const conditions = ['calls >= 0', ...clauses.conditions()];
  // The offset has rows tested only as they are needed, after they have been sorted.
  const text = `select ${CALL_ENTRY}
    from (select * from tokenweir_calls where ${conditions.join(' and ')} ${NEWEST_FIRST} offset 0) as latest
    where ${IS_STANDING} ${NEWEST_FIRST} limit ${top}`;
  await flush();
  const rows = await database.run({ text, values: clauses.values, timeoutMs: READ_TIMEOUT_MS }).catch(failed('read'));
  return rows.map(entryOf);
}
