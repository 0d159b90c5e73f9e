import { type MeteredLease, NO_USAGE, reservedOutput } from '@tokenweir/core/internal';
import type { ResponseReader, Usage } from '@tokenweir/llm';
import type { Ending } from './exchange.js';
import type { Inspection } from './inspection.js';

/** The output seen, if the stream broke off and `usage` is only its opening figures. */
export function outputBeyond(
  usage: Usage,
  reader: ResponseReader,
  wasCut: boolean,
  outputSeen: () => number,
): number | undefined {
  const seen = reader.hasOutrunUsage || (wasCut && usage.outputTokens === 0) ? outputSeen() : 0;
  return seen > usage.outputTokens * 2 ? seen : undefined;
}

/** Ends `lease` with the best figure that the response gives. Returns false if a good one left only a guess to charge. */
export function settleBy(
  { status, wasCut, reader }: Ending,
  inspection: Inspection | undefined,
  lease: MeteredLease,
): boolean {
  const { inputTokens, maxOutputTokens = Infinity } = lease.request;
  const isKnownFormat = inspection?.isKnownFormat ?? false;
  const endWithEstimate = (usage: Usage | undefined): boolean => lease.endWithResponse(usage, true, isKnownFormat);
  function outputSeen(): number {
    if (!inspection || !reader) return 0;
    return Math.min(inspection.outputIn(reader), isKnownFormat ? maxOutputTokens : reservedOutput(lease.entries));
  }

  const usage = reader && inspection?.usageIn(reader);
  if (usage) {
    const outputTokens = outputBeyond(usage, reader!, wasCut, outputSeen);
    if (outputTokens === undefined) lease.endWithResponse(usage, false);
    else endWithEstimate({ ...usage, outputTokens });
    return true;
  }
  if (status === undefined || status >= 400) {
    // A provider does not bill for an error, so its outage must not use up a budget.
    endWithEstimate(status === undefined ? undefined : NO_USAGE);
    return true;
  }
  const outputTokens = outputSeen();
  const isUnseen = outputTokens === 0 && (wasCut || inspection?.isBackground);
  const isCharged = endWithEstimate(isUnseen ? undefined : { ...NO_USAGE, inputTokens, outputTokens });
  const isEmpty = inputTokens + outputTokens === 0 && !reader?.isEventStream;
  return !isCharged || wasCut || isEmpty || !inspection?.countsTokens;
}
