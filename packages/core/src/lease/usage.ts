import { checkType, invalid } from '@tokenweir/common';
import { type ReportedUsage, tierOf, USAGE_DETAILS, type Usage, usageFromSdk } from '@tokenweir/llm';
import { providerOf, quantity } from '../call.js';

/**
 * Usage as a handler reports it. `inputTokens` includes the cached ones, and `outputTokens` the reasoning. It may also be
 * a response, or its usage object, from a provider's SDK, the AI SDK or LangChain.
 */
export type UsageReport = Partial<Usage> | object;

export const NO_USAGE: Usage = Object.freeze({
  inputTokens: 0,
  outputTokens: 0,
  cacheReadTokens: 0,
  cacheWriteTokens: 0,
});

const COUNTS = new Set<string>(['inputTokens', 'outputTokens', 'usd', ...USAGE_DETAILS]);
const OWN_FIELDS = new Set([...COUNTS, 'cacheReadTokens', 'cacheWriteTokens']);
/** A field with such a name, if it is not ours, shows that an object is an SDK's. */
const FOREIGN_FIELD = /token|cache|usage/i;

function isOwnShape(report: Readonly<Record<string, unknown>>): boolean {
  let hasCount = false;
  for (const name in report) {
    if (name === 'inputTokens' || name === 'outputTokens' || COUNTS.has(name))
      hasCount ||= report[name] !== undefined && report[name] !== null;
    else if (!OWN_FIELDS.has(name) && FOREIGN_FIELD.test(name)) return false;
  }
  return hasCount;
}

/** A report in our own fields. One with no known field throws, as it would otherwise be charged as nothing. */
export function readReport(report: UsageReport): Partial<ReportedUsage> {
  const given = (typeof report === 'object' && report) as Readonly<Record<string, unknown>>;
  const usage = given && (isOwnShape(given) ? given : usageFromSdk(given));
  // Only the names of its fields are shown, as a response holds the model's text.
  if (!usage)
    throw invalid(
      'usage',
      "an object with inputTokens or outputTokens, or an SDK's response with its usage",
      given ? Object.keys(given) : report,
    );
  return usage === given ? usage : { ...usage, ...addedTo(given) };
}

/** Our own fields that were written beside an SDK's usage, as in `{ ...result.usage, usd }`. */
function addedTo(report: Readonly<Record<string, unknown>>): Partial<ReportedUsage> {
  const counts = ['usd', ...USAGE_DETAILS].filter((name) => typeof report[name] === 'number');
  // The `provider` in OpenRouter's replies is only where it routed the call.
  const texts = 'choices' in report ? [] : ['provider', 'region'].filter((name) => typeof report[name] === 'string');
  return Object.fromEntries([...counts, ...texts].map((name) => [name, report[name]]));
}

/** Checks a report and fills in what it leaves out. Its model stays as it is spelt. */
export function usageOf(report: Partial<ReportedUsage>, defaultInputTokens: number): Usage {
  const inputTokens = quantity('inputTokens', report.inputTokens) ?? defaultInputTokens;
  const cacheReadTokens = Math.min(quantity('cacheReadTokens', report.cacheReadTokens) ?? 0, inputTokens);
  const cacheWriteTokens = quantity('cacheWriteTokens', report.cacheWriteTokens) ?? 0;
  checkType('model', report.model, 'string');
  const usage: Usage = {
    inputTokens,
    outputTokens: quantity('outputTokens', report.outputTokens) ?? 0,
    cacheReadTokens,
    cacheWriteTokens: Math.min(cacheWriteTokens, inputTokens - cacheReadTokens),
    model: report.model,
  };
  for (const name in report)
    if (name !== 'inputTokens' && name !== 'outputTokens' && name !== 'model')
      addDetail(usage, name as keyof Usage, report);
  return usage;
}

function addDetail(usage: Usage, name: keyof Usage, report: Partial<ReportedUsage>): void {
  const value = report[name];
  if (value === undefined || value === null || value === '') return;
  if (name === 'id' || name === 'region' || name === 'tier') {
    checkType(`usage.${name}`, value, 'string');
    usage[name] = name === 'tier' ? tierOf(value) : (value as string);
  } else if (name === 'provider') {
    usage.provider = providerOf(value);
  } else if (name === 'billedAs') {
    if (!Array.isArray(value)) throw invalid('usage.billedAs', 'a list of usages', typeof value);
    usage.billedAs = value.map((part) => usageOf(part, 0));
  } else if (COUNTS.has(name)) {
    // Dollars and seconds need not be whole, so only the check is wanted.
    if (quantity(name, value) || name === 'usd') usage[name as 'usd'] = value as number;
  }
}

/** Whether anything in it can have a price. */
export function hasWork(usage: Usage): boolean {
  return usage.inputTokens + usage.outputTokens > 0 || Boolean(usage.usd) || USAGE_DETAILS.some((name) => usage[name]);
}

export function sumOf(earlier: Usage, later: Usage): Usage {
  const sum: Usage = {
    inputTokens: earlier.inputTokens + later.inputTokens,
    outputTokens: earlier.outputTokens + later.outputTokens,
    cacheReadTokens: earlier.cacheReadTokens + later.cacheReadTokens,
    cacheWriteTokens: earlier.cacheWriteTokens + later.cacheWriteTokens,
    model: later.model ?? earlier.model,
  };
  for (const name of USAGE_DETAILS) {
    if (earlier[name] || later[name]) sum[name] = (earlier[name] ?? 0) + (later[name] ?? 0);
  }
  return sum;
}
