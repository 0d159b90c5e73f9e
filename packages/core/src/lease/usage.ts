import { checkType, invalid } from '@tokenweir/common';
import { USAGE_DETAILS, type Usage } from '@tokenweir/llm';
import { modelOf, quantity } from '../call.js';

/** Usage as a handler reports it. `inputTokens` includes the cached ones, and `outputTokens` the reasoning. */
export type UsageReport = Partial<Usage>;

export const NO_USAGE: Usage = Object.freeze({
  inputTokens: 0,
  outputTokens: 0,
  cacheReadTokens: 0,
  cacheWriteTokens: 0,
});

/** Checks a report and fills in what it leaves out. */
export function usageOf(report: UsageReport, defaultInputTokens: number): Usage {
  // A provider's own usage object has none of these fields, and would otherwise be charged as nothing.
  if (typeof report !== 'object' || report === null || (report.inputTokens ?? report.outputTokens) === undefined) {
    throw invalid('usage', 'an object with inputTokens or outputTokens', report);
  }
  const inputTokens = quantity('inputTokens', report.inputTokens) ?? defaultInputTokens;
  const cacheReadTokens = Math.min(quantity('cacheReadTokens', report.cacheReadTokens) ?? 0, inputTokens);
  const cacheWriteTokens = quantity('cacheWriteTokens', report.cacheWriteTokens) ?? 0;
  const usage: Usage = {
    inputTokens,
    outputTokens: quantity('outputTokens', report.outputTokens) ?? 0,
    cacheReadTokens,
    cacheWriteTokens: Math.min(cacheWriteTokens, inputTokens - cacheReadTokens),
    model: modelOf(report.model),
  };
  if (report.id) {
    checkType('usage.id', report.id, 'string');
    usage.id = report.id;
  }
  // Most reports have none of these details, and reading them by name is quicker than the loop.
  const { cacheWrite1hTokens, inputAudioTokens, outputAudioTokens, outputImageTokens, webSearches } = report;
  if (cacheWrite1hTokens || inputAudioTokens || outputAudioTokens || outputImageTokens || webSearches) {
    for (const name of USAGE_DETAILS) if (report[name]) usage[name] = quantity(name, report[name]);
  }
  return usage;
}

export function sumOf(earlier: Usage, later: Usage): Usage {
  const sum: Usage = {
    inputTokens: earlier.inputTokens + later.inputTokens,
    outputTokens: earlier.outputTokens + later.outputTokens,
    cacheReadTokens: earlier.cacheReadTokens + later.cacheReadTokens,
    cacheWriteTokens: earlier.cacheWriteTokens + later.cacheWriteTokens,
    model: later.model ?? earlier.model,
  };
  for (const name of USAGE_DETAILS)
    if (earlier[name] || later[name]) sum[name] = (earlier[name] ?? 0) + (later[name] ?? 0);
  return sum;
}
