import { checkFields } from '@tokenweir/common';
import type { Database, Statement } from '@tokenweir/sql';
import { Clauses } from './clauses.js';
import { CALL_ENTRY, checkTop, type Entry, entryOf } from './entry.js';
import { type CheckedSelection, checkSelection, type Selection } from './query.js';
import { READ_TIMEOUT_MS } from './totals.js';
import { failed } from './warnings.js';

export interface RecentQuery extends Selection {
  /** How many calls to give. Default 50, and 10,000 at most. */
  top?: number;
}

const DEFAULT_CALLS = 50;
/** These allow for rows that have been taken back. With no bound, the planner would sort every row that matches. */
const ROWS_PER_CALL = 4;
const SPARE_ROWS = 200;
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

/** Each key is looked up by itself. Given a list, the planner would walk back through everyone's calls to find a quiet key's. */
function latestRows(selection: CheckedSelection, count: number): Statement {
  const keys = selection.filters.find(({ field }) => field.kind === 'column' && field.name === 'key');
  const clauses = new Clauses({ ...selection, filters: selection.filters.filter((filter) => filter !== keys) });
  const conditions = ['calls >= 0', ...clauses.conditions(), ...(keys ? ['key = wanted'] : [])];
  const rows = `select * from tokenweir_calls where ${conditions.join(' and ')} ${NEWEST_FIRST} limit ${count}`;
  if (!keys) return { text: rows, values: clauses.values };
  const text = `select rows.* from unnest(${clauses.parameter([...new Set(keys.texts)], 'text[]')}) as wanted, lateral (${rows}) as rows
    ${NEWEST_FIRST} limit ${count}`;
  return { text, values: clauses.values };
}

export async function recentCalls(
  database: Database,
  query: RecentQuery,
  flush: () => Promise<void>,
): Promise<Entry[]> {
  checkFields('the query', query, ['from', 'to', 'where', 'timeZone', 'top']);
  const top = checkTop(query.top ?? DEFAULT_CALLS);
  const latest = latestRows(checkSelection(query), top * ROWS_PER_CALL + SPARE_ROWS);
  const text = `select ${CALL_ENTRY} from (${latest.text}) as latest where ${IS_STANDING} ${NEWEST_FIRST} limit ${top}`;
  await flush();
  const rows = await database.run({ text, values: latest.values, timeoutMs: READ_TIMEOUT_MS }).catch(failed('read'));
  return rows.map(entryOf);
}
