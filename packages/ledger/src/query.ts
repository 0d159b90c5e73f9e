/** What a query may ask, and the checks on it. */

import { checkFields, digestOf, invalid, keyOfCredential, looksSecret, placeOf, wholeNumber } from '@tokenweir/common';
import { canonicalModel } from '@tokenweir/llm';
import { storedText } from './text.js';

const COLUMNS = ['key', 'model', 'provider', 'target', 'source'] as const;
const PERIODS = ['day', 'month'] as const;
const LABEL_PREFIX = 'labels.';

export type Group = (typeof COLUMNS)[number] | (typeof PERIODS)[number] | `labels.${string}`;

/** A list matches any of its values, and `null` matches rows that have none. */
type Match<Value> = Value | null | readonly (Value | null)[];

export interface Where {
  key?: Match<string | number>;
  model?: Match<string>;
  provider?: Match<string>;
  target?: Match<string>;
  source?: Match<'reported' | 'estimated'>;
  labels?: Readonly<Record<string, Match<string | number | boolean>>>;
}

export interface Selection {
  /** The first instant that counts. Text with no offset, such as `'2027-01'` or `'2027-01-15'`, is in `timeZone`. */
  from?: Date | string;
  /** The first instant that no longer counts. */
  to?: Date | string;
  where?: Where;
  /** Where days and months begin, such as `'Europe/Berlin'`. Default `'UTC'`. */
  timeZone?: string;
}

export interface Query extends Selection {
  /** The name of a limit. Only the calls that it covered count, and `usd` is what it charged, with its markup. */
  limit?: string;
  /** What to give a row of totals for. With none, there is one row. */
  by?: Group | readonly Group[];
  /** Gives only this many rows: those with the most spend, highest first. */
  top?: number;
}

export type Field =
  | { readonly kind: 'column'; readonly name: (typeof COLUMNS)[number] }
  | { readonly kind: 'period'; readonly name: (typeof PERIODS)[number] }
  | { readonly kind: 'label'; readonly name: string };

export interface Filter {
  readonly field: Field;
  /** The stored texts that match. */
  readonly texts: readonly string[];
  readonly matchesNull: boolean;
}

/** Milliseconds since the Unix epoch, or a date and time in the query's time zone. */
export type Bound = number | string;

export interface CheckedSelection {
  readonly from: Bound | undefined;
  readonly to: Bound | undefined;
  readonly filters: readonly Filter[];
  readonly timeZone: string;
}

export interface CheckedQuery extends CheckedSelection {
  readonly limit: string | undefined;
  readonly groups: readonly Field[];
  readonly top: number;
}

const LIMIT_EXPECTED = 'the name of a limit on usd (`top` bounds the number of rows)';

export function checkQuery(query: Query): CheckedQuery {
  checkFields('the query', query, ['from', 'to', 'where', 'limit', 'by', 'timeZone', 'top']);
  const { limit, by = [], top = Infinity } = query;
  // A failed look-up must not put the operator's cost on an invoice.
  if ('limit' in query && typeof limit !== 'string') throw invalid('limit', LIMIT_EXPECTED, limit);
  return {
    ...checkSelection(query),
    limit,
    groups: [...new Set([by].flat())].map(groupOf),
    top: wholeNumber('top', top, 1),
  };
}

export function checkSelection(query: Selection): CheckedSelection {
  const { timeZone = 'UTC' } = query;
  const [from, to] = [boundOf('from', query.from), boundOf('to', query.to)];
  if (from !== undefined && typeof from === typeof to && to! < from)
    throw invalid('to', 'no earlier than from', query.to);
  return {
    from,
    to,
    filters: filtersOf('where' in query ? query.where! : {}),
    timeZone: placeOf('timeZone', timeZone),
  };
}

const ISO_TIME = /^(\d{4}-\d\d)(?:(-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?)?$/;
const EARLIEST = Date.parse('0001-01-01T00:00:00Z');

function boundOf(name: string, value: unknown): Bound | undefined {
  if (value === undefined) return undefined;
  if (value instanceof Date && !Number.isNaN(value.getTime())) return Math.max(value.getTime(), EARLIEST);
  const [, month, day = '-01', time = '00:00', seconds = ':00', offset] =
    (typeof value === 'string' && ISO_TIME.exec(value.trim())) || [];
  const local = `${month}${day}T${time}${seconds}`;
  const instant = Date.parse(local + (offset ?? 'Z'));
  // `Date` reads 30 February as a day in March.
  if (instant >= EARLIEST && new Date(`${month}${day}`).toISOString().startsWith(month!)) {
    return offset ? instant : local;
  }
  throw invalid(name, "a Date, or text such as '2027-01', '2027-01-15' or '2027-01-15T09:00:00Z'", value);
}

function groupOf(group: unknown): Field {
  const column = COLUMNS.find((name) => name === group);
  if (column) return { kind: 'column', name: column };
  const period = PERIODS.find((name) => name === group);
  if (period) return { kind: 'period', name: period };
  if (typeof group === 'string' && group.startsWith(LABEL_PREFIX) && group !== LABEL_PREFIX) {
    return { kind: 'label', name: group.slice(LABEL_PREFIX.length) };
  }
  throw invalid('by', `one of ${[...COLUMNS, ...PERIODS].join(', ')} or a label such as 'labels.team'`, group);
}

/** The name of a field as `by` spells it. */
export function headingOf({ kind, name }: Field): string {
  return kind === 'label' ? LABEL_PREFIX + name : name;
}

function filtersOf(where: Where): Filter[] {
  // A `Map` has no fields, and so would match everything.
  if (where instanceof Map || where?.labels instanceof Map) throw invalid('where', 'made of plain objects', 'a Map');
  checkFields('where', where, [...COLUMNS, 'labels']);
  const labels = 'labels' in where ? where.labels : {};
  if (typeof labels !== 'object' || labels === null || Array.isArray(labels)) {
    throw invalid('where.labels', 'an object', labels);
  }
  return [
    ...COLUMNS.filter((name) => name in where).map((name) => filterOf({ kind: 'column', name }, where[name])),
    ...Object.entries(labels).map(([name, match]) => filterOf({ kind: 'label', name }, match)),
  ];
}

/** A value that is `undefined` is a failed look-up. It is an error, as it must not show one customer everyone's spend. */
function filterOf(field: Field, match: unknown): Filter {
  const values: unknown[] = Array.isArray(match) ? match : [match];
  const texts = values.flatMap((value) => (value === null ? [] : spellingsOf(field, value)));
  return { field, texts: texts.map(storedText), matchesNull: values.includes(null) };
}

/**
 * Events show a secret as its digest, or as `keys.apiKey()` hashed it, and a model by its canonical name. A query may give
 * either as the app knows it.
 */
function spellingsOf(field: Field, value: unknown): string[] {
  const option = `where.${headingOf(field)}`;
  if (!['string', 'number', 'bigint', 'boolean'].includes(typeof value)) {
    throw invalid(option, 'text, a number, a boolean, null, or a list of those', value);
  }
  const text = String(value);
  if (field.kind === 'label' || field.name === 'key') {
    const hashes = [digestOf(text), keyOfCredential(text)].filter((each) => each !== undefined);
    return looksSecret(text) ? hashes : [text, ...hashes];
  }
  if (field.name === 'model') return [text, canonicalModel(text)];
  if (field.name === 'source' && text !== 'reported' && text !== 'estimated') {
    throw invalid(option, "'reported' or 'estimated'", value);
  }
  return [text];
}
