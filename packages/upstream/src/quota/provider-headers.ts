import type { IncomingHttpHeaders } from 'node:http';
import { textOf } from '@tokenweir/llm';
import ms from 'ms';

export const QUOTA_UNITS = ['requests', 'tokens', 'inputTokens', 'outputTokens'] as const;
export type QuotaUnit = (typeof QUOTA_UNITS)[number];

/** What a provider said of one of its limits. */
export interface Report {
  readonly limit: number | undefined;
  readonly remaining: number;
  /** The time until the quota is full again. */
  readonly resetMs: number | undefined;
}

/** The header names of OpenAI, Anthropic and Mistral. `*` stands for `limit`, `remaining` or `reset`. */
const NAMES: Readonly<Record<QuotaUnit, readonly string[]>> = {
  requests: ['x-ratelimit-*-requests', 'anthropic-ratelimit-requests-*'],
  tokens: ['x-ratelimit-*-tokens', 'anthropic-ratelimit-tokens-*', 'x-ratelimit-*-tokens-minute'],
  inputTokens: ['anthropic-ratelimit-input-tokens-*'],
  outputTokens: ['anthropic-ratelimit-output-tokens-*'],
};

const HEADERS = QUOTA_UNITS.flatMap((unit) =>
  NAMES[unit].map((name) => ({ unit, names: ['limit', 'remaining', 'reset'].map((part) => name.replace('*', part)) })),
);

function amountOf(text: string | undefined): number | undefined {
  return text && Number(text) >= 0 && Number(text) < 1e15 ? Number(text) : undefined;
}

/** Bare seconds, a duration such as `6m0.5s`, or a date. */
export function waitOf(text: string | undefined, now: number): number | undefined {
  if (!text) return undefined;
  const parts = /^(?:[\d.]+(?:ms|[hms]))+$/.test(text) ? text.match(/[\d.]+[a-z]+/g) : undefined;
  const isNumber = !Number.isNaN(Number(text));
  const waitMs =
    parts?.reduce((sum, part) => sum + ms(part as ms.StringValue), 0) ??
    (isNumber ? Number(text) * 1000 : Date.parse(text) - now);
  return waitMs >= 0 ? waitMs : undefined;
}

/** Nonsense, such as Azure's -1, is left out. */
export function reportsIn(headers: IncomingHttpHeaders, now: number): Map<QuotaUnit, Report> {
  const reports = new Map<QuotaUnit, Report>();
  for (const { unit, names } of HEADERS) {
    const remaining = amountOf(textOf(headers[names[1]!]));
    if (remaining === undefined) continue;
    const stated = textOf(headers[names[0]!]);
    const limit = amountOf(stated);
    if (stated !== undefined && !(limit && limit >= 1 && remaining <= limit)) continue;
    reports.set(unit, { limit, remaining, resetMs: waitOf(textOf(headers[names[2]!]), now) });
  }
  return reports;
}
