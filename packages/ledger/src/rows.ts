/** Turns events into rows. A row's fields are named as its columns are. They are also the format of the spool's files. */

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

/** Times are milliseconds since the Unix epoch. A field that is `undefined` gets its column's default. */
interface BaseRow {
  readonly event_id: string;
  readonly at: number;
  readonly key: string;
  readonly model: string | undefined;
  readonly labels: Json | undefined;
  readonly charges: Json | undefined;
}

export interface CallRow extends BaseRow {
  readonly line: number | undefined;
  readonly calls: number | undefined;
  readonly input_tokens: number;
  readonly output_tokens: number;
  readonly cache_read_tokens: number | undefined;
  readonly cache_write_tokens: number | undefined;
  readonly usd: number;
  readonly provider: string | undefined;
  readonly source: ChargeEvent['source'];
  readonly price_source: ChargeEvent['priceSource'];
  readonly response_id: string | undefined;
  readonly details: Json | undefined;
  readonly corrects: string | undefined;
  readonly corrected_at: number | undefined;
  readonly corrects_row: string | undefined;
  readonly status: number | undefined;
  readonly duration_ms: number | undefined;
  readonly target: string | undefined;
  readonly requested_model: string | undefined;
}

export interface ChangeRow extends BaseRow {
  readonly kind: ChangeKind;
  readonly limit_name: string | undefined;
  readonly amounts: Json;
  readonly grant_id: string | undefined;
  readonly until: number | undefined;
  readonly operator: string | undefined;
}

export type Row = CallRow | ChangeRow;

/** Rows are only ever added, so they may reach the database in any order and more than once. */
export function callRow(event: ChargeEvent): CallRow {
  const { usage, corrects, durationMs } = event;
  let first = corrects;
  while (first?.corrects) first = first.corrects;
  return {
    event_id: event.settleId,
    line: event.line || undefined,
    at: event.at.getTime(),
    key: storedText(event.key),
    model: optionalText(event.model),
    provider: optionalText(event.provider),
    labels: storedFields(event.labels),
    calls: event.calls === 1 ? undefined : event.calls,
    input_tokens: usage.inputTokens,
    output_tokens: usage.outputTokens,
    cache_read_tokens: usage.cacheReadTokens || undefined,
    cache_write_tokens: usage.cacheWriteTokens || undefined,
    usd: event.usd,
    source: event.source,
    price_source: event.priceSource,
    response_id: optionalText(usage.id),
    details: detailsOf(usage),
    corrects: first?.settleId,
    corrected_at: event.correctedAt?.getTime(),
    corrects_row: corrects && `${corrects.settleId}:${corrects.line}`,
    status: event.status,
    // The clock may have been set back while the call ran.
    duration_ms: durationMs === undefined ? undefined : Math.min(Math.max(Math.round(durationMs), 0), MAX_INTEGER),
    target: optionalText(event.target),
    requested_model: optionalText(event.requestedModel),
    charges: storedFields(event.charges) ?? NO_FIELDS,
  };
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
    amounts: storedFields(event.amounts) ?? {},
    grant_id: optionalText(grantId),
    until: until?.getTime(),
    operator: optionalText(event.operator),
    charges: charges && (storedFields(charges) ?? NO_FIELDS),
  };
}

function optionalText(text: string | undefined): string | undefined {
  return text === undefined ? undefined : storedText(text);
}

const DETAILED_COUNTS = new Set<string>(USAGE_DETAILS.filter((name) => name !== 'requests'));

/** The parts of a usage that have no column of their own. */
function detailsOf(usage: Usage): Json | undefined {
  let details: Json | undefined;
  for (const name in usage) {
    const isText = name === 'tier' || name === 'region';
    const value = isText || DETAILED_COUNTS.has(name) ? usage[name as keyof Usage] : undefined;
    if (!value) continue;
    details ??= {};
    details[name] = isText ? storedText(value as string) : (value as number);
  }
  return details;
}

function storedFields(fields: Labels): Json | undefined {
  let stored: Json | undefined;
  for (const name of Object.keys(fields)) {
    const value = fields[name];
    if (value === undefined) continue;
    stored ??= {};
    // Assigning to this name would set the prototype.
    if (name === '__proto__') stored = { ...stored, [name]: storedValue(value) };
    else stored[storedText(name)] = storedValue(value);
  }
  return stored;
}

/** Anything that JSON lacks becomes text. What an object contains is left out, as that may be a secret or a prompt. */
function storedValue(value: unknown): Json[string] {
  if (typeof value === 'string') return storedText(value);
  if (value === null || typeof value === 'boolean' || Number.isFinite(value)) return value as Json[string];
  return typeof value === 'object' || typeof value === 'function' ? `[${typeof value}]` : storedText(String(value));
}
