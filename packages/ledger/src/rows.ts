/** Turns events into rows. A row's fields are named as its columns are. They are also the format of the spool's files. */

import type { Labels, LimiterEvents, Usage } from '@tokenweir/core';
import { USAGE_DETAILS } from '@tokenweir/llm';
import { storedText } from './text.js';

type SettleEvent = LimiterEvents['settle'];
type CallCharge = SettleEvent['calls'][number];
type Json = Record<string, string | number | boolean | null>;

export const CHANGE_KINDS = ['adjust', 'reset', 'grant', 'override'] as const;
export type ChangeKind = (typeof CHANGE_KINDS)[number];

/** Times are milliseconds since the Unix epoch. A field that is `undefined` gets its column's default. */
interface BaseRow {
  readonly event_id: string;
  readonly at: number;
  readonly key: string;
  readonly model: string | undefined;
  readonly labels: Json | undefined;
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
  readonly source: CallCharge['source'];
  readonly price_source: CallCharge['priceSource'];
  readonly response_id: string | undefined;
  readonly details: Json | undefined;
  readonly corrects: string | undefined;
  readonly corrected_at: number | undefined;
}

export interface ChangeRow extends BaseRow {
  readonly kind: ChangeKind;
  readonly limit_name: string | undefined;
  readonly amounts: Json;
  readonly grant_id: string | undefined;
  readonly until: number | undefined;
}

export type Row = CallRow | ChangeRow;

/**
 * Rows are only ever added, so they may reach the database in any order and more than once. A correction reverses each
 * call that it takes back with a row of negative amounts, and adds a row for each call that it brings.
 */
export function callRows(event: SettleEvent): CallRow[] {
  if (!event.replaces) return event.calls.map((call, line) => callRow(event, event, call, line, 1));

  let first = event.replaces;
  while (first.replaces) first = first.replaces;
  const reversed = without(event.replaces.calls, event.calls);
  const added = without(event.calls, event.replaces.calls);
  return [...reversed, ...added].map((call, line) =>
    callRow(event, first, call, line, line < reversed.length ? -1 : 1),
  );
}

/** The calls that are not among `others`. Each of those stands for one call at most. */
function without(calls: readonly CallCharge[], others: readonly CallCharge[]): CallCharge[] {
  const unmatched = new Map<string, number>();
  for (const other of others) {
    const text = JSON.stringify(other);
    unmatched.set(text, (unmatched.get(text) ?? 0) + 1);
  }
  return calls.filter((call) => {
    const text = JSON.stringify(call);
    const count = unmatched.get(text) ?? 0;
    unmatched.set(text, count - 1);
    return count <= 0;
  });
}

/** A correction has the time of the `first` event, so that a call and its reversal always fall in the same period. */
function callRow(event: SettleEvent, first: SettleEvent, call: CallCharge, line: number, sign: 1 | -1): CallRow {
  const { usage } = call;
  const calls = sign * (usage.requests ?? 1);
  return {
    event_id: event.id,
    line: line || undefined,
    at: first.at.getTime(),
    key: storedText(first.key),
    model: optionalText(call.model),
    provider: optionalText(call.provider),
    labels: storedFields(first.labels),
    calls: calls === 1 ? undefined : calls,
    input_tokens: sign * usage.inputTokens,
    output_tokens: sign * usage.outputTokens,
    cache_read_tokens: sign * usage.cacheReadTokens || undefined,
    cache_write_tokens: sign * usage.cacheWriteTokens || undefined,
    usd: sign * call.usd,
    source: call.source,
    price_source: call.priceSource,
    response_id: optionalText(usage.id),
    details: detailsOf(usage, sign),
    corrects: event === first ? undefined : first.id,
    corrected_at: event === first ? undefined : event.at.getTime(),
  };
}

export function changeRow(kind: ChangeKind, event: LimiterEvents[ChangeKind]): ChangeRow {
  const { grantId, until } = event as Partial<LimiterEvents['grant']>;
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
  };
}

function optionalText(text: string | undefined): string | undefined {
  return text === undefined ? undefined : storedText(text);
}

const DETAILED_COUNTS = new Set<string>(USAGE_DETAILS.filter((name) => name !== 'requests'));

/** The parts of a usage that have no column of their own. */
function detailsOf(usage: Usage, sign: 1 | -1): Json | undefined {
  let details: Json | undefined;
  for (const name in usage) {
    const isText = name === 'tier' || name === 'region';
    const value = isText || DETAILED_COUNTS.has(name) ? usage[name as keyof Usage] : undefined;
    if (!value) continue;
    details ??= {};
    details[name] = isText ? storedText(value as string) : sign * (value as number);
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
