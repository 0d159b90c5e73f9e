import { NO_USAGE, type Reservation } from '@tokenweir/core/internal';
import type { ResponseReader, Usage } from '@tokenweir/llm';
import type { Inspection } from './inspection.js';

/** How a response went. */
export interface Ending {
  /** `undefined` if the client left before the response began. */
  readonly status: number | undefined;
  /** The client left before it was complete. */
  readonly wasCut: boolean;
  /** `undefined` if it had no body, or the body was not looked at. */
  readonly reader: ResponseReader | undefined;
}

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

/** Ends `lease` with the best figure there is. Returns false if a good response left only a guess to go on. */
export function settleBy(
  { status, wasCut, reader }: Ending,
  inspection: Inspection | undefined,
  lease: Reservation,
): boolean {
  const { inputTokens, maxOutputTokens } = lease.ticket;
  if (lease.hasReports) {
    lease.settleProvisionally();
    return true;
  }

  const isKnownFormat = inspection?.isKnownFormat ?? false;
  const usage = reader && inspection?.usageIn(reader);
  const outputSeen = (): number =>
    inspection && reader
      ? Math.min(inspection.outputIn(reader), isKnownFormat ? (maxOutputTokens ?? Infinity) : lease.ticket.outputTokens)
      : 0;

  if (usage) {
    const outputTokens = outputBeyond(usage, reader!, wasCut, outputSeen);
    if (outputTokens === undefined) lease.settle(usage);
    else lease.settleProvisionally({ ...usage, outputTokens });
    return true;
  }
  if (status === undefined || status >= 400) {
    // A 500 may have come after the provider was paid.
    lease.settleProvisionally(status === undefined || status === 500 ? undefined : NO_USAGE);
    return true;
  }
  const outputTokens = outputSeen();
  const isUnseen = outputTokens === 0 && (wasCut || inspection?.isBackground);
  lease.settleProvisionally(isUnseen ? undefined : { ...NO_USAGE, inputTokens, outputTokens });
  return (
    wasCut ||
    lease.hasCallsUnderWay ||
    !inspection?.countsTokens ||
    (inputTokens + outputTokens === 0 && !reader?.isEventStream)
  );
}
