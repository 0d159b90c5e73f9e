/** Turns events into rows. */

import type { Labels, LimiterEvents, Usage } from '@tokenweir/core';
import { USAGE_DETAILS } from '@tokenweir/llm';
import { storedText } from './text.js';

type ChargeEvent = LimiterEvents['charge'];
type Json = Record<string, string | number | boolean | null>;

/** The most that an `integer` column holds. In milliseconds, that is 24 days. */
const MAX_INTEGER = 2 ** 31 - 1;
const NO_FIELDS: Json = {};

export const CHANGE_KINDS = ['adjust', 'reset', 'grant', 'revoke', 'override'] as const;
export type ChangeKind = (typeof CHANGE_KINDS)[number];

/** A column of `tokenweir_calls`. A time is given as milliseconds since the Unix epoch. */
export interface CallColumn {
  readonly name: string;
  readonly type: 'text' | 'integer' | 'decimal' | 'time' | 'json';
  /** The value of a spooled row that leaves it out. */
  readonly fallback?: unknown;
}

export const CALL_COLUMNS: readonly CallColumn[] = [
  { name: 'event_id', type: 'text' },
  { name: 'line', type: 'integer', fallback: 0 },
  { name: 'at', type: 'time' },
  { name: 'key', type: 'text' },
  { name: 'labels', type: 'json', fallback: NO_FIELDS },
  { name: 'model', type: 'text' },
  { name: 'requested_model', type: 'text' },
  { name: 'provider', type: 'text' },
  { name: 'target', type: 'text' },
  { name: 'status', type: 'integer' },
  { name: 'duration_ms', type: 'integer' },
  { name: 'calls', type: 'integer', fallback: 1 },
  { name: 'input_tokens', type: 'integer' },
  { name: 'output_tokens', type: 'integer' },
  { name: 'cache_read_tokens', type: 'integer', fallback: 0 },
  { name: 'cache_write_tokens', type: 'integer', fallback: 0 },
  { name: 'usd', type: 'decimal' },
  { name: 'charges', type: 'json' },
  { name: 'source', type: 'text' },
  { name: 'price_source', type: 'text' },
  { name: 'response_id', type: 'text' },
  { name: 'details', type: 'json', fallback: NO_FIELDS },
  { name: 'corrects', type: 'text' },
  { name: 'corrects_row', type: 'text' },
  { name: 'corrected_at', type: 'time' },
];

/** It has the values of `CALL_COLUMNS`, in order. With names, the database would take a fifth longer to insert it. */
type CallRow = readonly unknown[];

/** Its fields are named as its columns are. */
interface ChangeRow {
  readonly kind: ChangeKind;
  readonly event_id: string;
  readonly at: number;
  readonly key: string;
  readonly model: string | undefined;
  readonly labels: Json;
  readonly limit_name: string | undefined;
  readonly amounts: Json;
  readonly charges: Json | undefined;
  readonly grant_id: string | undefined;
  readonly until: number | undefined;
  readonly operator: string | undefined;
}

/** Rows are only ever added, so they may reach the database in any order and more than once. */
export type Row = CallRow | ChangeRow;

export function callRow(event: ChargeEvent): CallRow {
  const { usage, corrects } = event;
  return [
    event.settleId,
    event.line,
    event.at.getTime(),
    storedText(event.key),
    storedFields(event.labels),
    optionalText(event.model),
    optionalText(event.requestedModel),
    optionalText(event.provider),
    optionalText(event.target),
    event.status,
    durationOf(event),
    Math.round(event.calls),
    usage.inputTokens,
    usage.outputTokens,
    usage.cacheReadTokens,
    usage.cacheWriteTokens,
    event.usd,
    event.charges,
    event.source,
    event.priceSource,
    optionalText(usage.id),
    detailsOf(usage),
    corrects && firstOf(corrects).settleId,
    corrects && `${corrects.settleId}:${corrects.line}`,
    event.correctedAt?.getTime(),
  ];
}

/** Whether a row's JSON is a call's. */
export function isCallLine(line: string): boolean {
  return line.startsWith('[');
}

/** The clock may have been set back while the call ran. */
function durationOf({ durationMs }: ChargeEvent): number | undefined {
  return durationMs === undefined ? undefined : Math.min(Math.max(Math.round(durationMs), 0), MAX_INTEGER);
}

function firstOf(event: ChargeEvent): ChargeEvent {
  return event.corrects ? firstOf(event.corrects) : event;
}

export function changeRow(kind: ChangeKind, event: LimiterEvents[ChangeKind]): ChangeRow {
  const { grantId, until, charges } = event as Partial<LimiterEvents['grant'] & LimiterEvents['adjust']>;
  return {
    kind,
    event_id: storedText(event.id),
    at: event.at.getTime(),
    key: storedText(event.key),
    model: optionalText(event.model),
    labels: storedFields(event.labels),
    limit_name: optionalText(event.limit),
    amounts: storedFields(event.amounts),
    grant_id: optionalText(grantId),
    until: until?.getTime(),
    operator: optionalText(event.operator),
    charges,
  };
}

function optionalText(text: string | undefined): string | undefined {
  return text === undefined ? undefined : storedText(text);
}

const DETAILED_COUNTS = new Set<string>(USAGE_DETAILS.filter((name) => name !== 'requests'));

/** The parts of a usage that have no column of their own. */
function detailsOf(usage: Usage): Json {
  let details: Json | undefined;
  for (const name in usage) {
    const isText = name === 'tier' || name === 'region';
    const value = isText || DETAILED_COUNTS.has(name) ? usage[name as keyof Usage] : undefined;
    if (!value) continue;
    details ??= {};
    details[name] = isText ? storedText(value as string) : (value as number);
  }
  return details ?? NO_FIELDS;
}

function storedFields(fields: Labels): Json {
  let stored: Json | undefined;
  for (const name of Object.keys(fields)) {
    const value = fields[name];
    if (value === undefined) continue;
    stored ??= {};
    // Assigning to this name would set the prototype.
    if (name === '__proto__') stored = { ...stored, [name]: storedValue(value) };
    else stored[storedText(name)] = storedValue(value);
  }
  return stored ?? NO_FIELDS;
}

/** Anything that JSON lacks becomes text. What an object contains is left out, as that may be a secret or a prompt. */
function storedValue(value: unknown): Json[string] {
  if (typeof value === 'string') return storedText(value);
  if (value === null || typeof value === 'boolean' || Number.isFinite(value)) return value as Json[string];
  return typeof value === 'object' || typeof value === 'function' ? `[${typeof value}]` : storedText(String(value));
}
