/** Single rows, as `recent` and `feed` give them. */

import { invalid, wholeNumber } from '@tokenweir/common';
import type { TextRow } from '@tokenweir/sql';

/** One row of the ledger. Its amounts are negative if it takes something back, so a sum of rows is always right. */
export interface Entry {
  /** It is unique, and never changes. */
  id: string;
  kind: 'call' | 'correction' | 'adjustment';
  /** A correction has the time of its call. */
  at: Date;
  key: string;
  labels: Record<string, string | number | boolean | null>;
  /** The model that served, and the model or route that the caller asked for. */
  model: string | null;
  requestedModel: string | null;
  provider: string | null;
  target: string | null;
  /** The HTTP status of the reply, if tokenweir saw one. */
  status: number | null;
  durationMs: number | null;
  /** Whether the call was sent and failed. All its amounts are then 0. */
  failed: boolean;
  source: 'reported' | 'estimated';
  responseId: string | null;
  calls: number;
  inputTokens: number;
  outputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  /** What the call cost, or the dollars that `adjust` was given. */
  usd: number;
  exactUsd: string;
  /** Dollars by the name of each limit that counts them, with that limit's markup. */
  charges: Record<string, number>;
  /** On a correction, the `id` of the row that it takes back or replaces, and when that happened. */
  corrects: string | null;
  correctedAt: Date | null;
}

/** Rows are read in one piece, which holds up the event loop. */
const MAX_ROWS = 10_000;

export function checkTop(top: unknown): number {
  const count = wholeNumber('top', top, 1);
  if (count > MAX_ROWS) throw invalid('top', `at most ${MAX_ROWS}`, top);
  return count;
}

/** Each field of an entry, as it is read from a row of `tokenweir_calls`, and from one of `tokenweir_changes` if that has it. */
const FIELDS: Record<Exclude<keyof Entry, 'usd'>, readonly [ofCall: string, ofAdjustment?: string]> = {
  id: [`event_id || ':' || line`, 'event_id'],
  kind: [`case when corrects is null then 'call' else 'correction' end`, `'adjustment'`],
  at: [millisecondsOf('at'), millisecondsOf('at')],
  key: ['key', 'key'],
  labels: ['labels', 'labels'],
  model: ['model', 'model'],
  requestedModel: ['requested_model'],
  provider: ['provider'],
  target: ['target'],
  status: ['status'],
  durationMs: ['duration_ms'],
  failed: ['calls = 0', 'false'],
  source: ['source', `'reported'`],
  responseId: ['response_id'],
  calls: ['calls', '0'],
  inputTokens: ['input_tokens', amountOf('inputTokens')],
  outputTokens: ['output_tokens', amountOf('outputTokens')],
  cacheReadTokens: ['cache_read_tokens', '0'],
  cacheWriteTokens: ['cache_write_tokens', '0'],
  exactUsd: ['trim_scale(usd)::text', `trim_scale(${amountOf('usd')})::text`],
  // An adjustment that an earlier release wrote has no charges, but its amount is the charge of any limit that it names.
  charges: [
    `coalesce(charges, '{}')`,
    `coalesce(charges, case when limit_name is not null and amounts ? 'usd'
      then jsonb_build_object(limit_name, amounts -> 'usd') else '{}' end)`,
  ],
  corrects: ['corrects_row'],
  correctedAt: [millisecondsOf('corrected_at')],
};

function millisecondsOf(column: string): string {
  return `round(extract(epoch from ${column}) * 1000)::bigint`;
}

function amountOf(unit: string): string {
  return `coalesce((amounts -> '${unit}')::numeric, 0)`;
}

function asJson(side: 0 | 1): string {
  const pairs = Object.entries(FIELDS).map(([name, expressions]) => `'${name}', ${expressions[side] ?? 'null'}`);
  return `json_build_object(${pairs.join(', ')})::text as entry`;
}

/** Each is a column to select, which `entryOf` reads. */
export const CALL_ENTRY: string = asJson(0);
export const ADJUSTMENT_ENTRY: string = asJson(1);

export function entryOf({ entry }: TextRow): Entry {
  const fields = JSON.parse(entry!);
  fields.at = new Date(fields.at);
  fields.correctedAt = fields.correctedAt === null ? null : new Date(fields.correctedAt);
  fields.usd = Number(fields.exactUsd);
  return fields;
}
