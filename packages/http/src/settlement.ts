import type { MeteredLease } from '@tokenweir/core/internal';
import { FAILED, type Outcome, outcomeOf, type ResponseReader, UNSEEN } from '@tokenweir/llm';
import type { Ending } from './exchange.js';
import type { Inspection } from './inspection.js';

/** The app has stopped waiting, but the provider goes on and bills for its reply. */
const GATEWAY_TIMEOUT = 504;

/** A response of any other type may be the model's own words, which a client can have name any model. */
const STREAM_TYPE = /event-?stream/i;

/** What a response says of the call that `lease` was admitted for. */
export function outcomeOfResponse(
  { status, wasCut, isUnseen, reader: wholeReader, at }: Ending,
  inspection: Inspection | undefined,
  lease: MeteredLease,
): Outcome {
  const isProviders = wholeReader !== undefined && inspection?.isProvidersReply(wholeReader) === true;
  const usage = isProviders ? wholeReader.usage() : undefined;
  const isStream = wholeReader?.isEventStream || (inspection?.asksForStream ?? false);
  const isTimeout = status === GATEWAY_TIMEOUT;
  // The calls that tokenweir saw are charged by themselves, whether they failed or are still running.
  // Any other error in a 200 may be text that a caller had the model write, so it is not free.
  if (!usage && (isTimeout || wholeReader?.openingError) && lease.hasSeenCall) return FAILED;
  if (!usage && isTimeout) return UNSEEN;
  if (!usage && status !== undefined && status >= 400) return FAILED;
  if (!usage && status === undefined && (isUnseen || !isStream)) return UNSEEN;
  // After a client has left, anything but the stream itself is the app's error page.
  const reader = usage || status !== undefined || wholeReader?.isEventStream ? wholeReader : undefined;

  function outputSeen(): number {
    if (!inspection || !reader) return 0;
    return Math.min(inspection.outputIn(reader), mostOutput(inspection, lease));
  }
  const isBackground = inspection?.isBackground ?? false;
  return outcomeOf({
    reader,
    usage,
    isProviders: isProviders || namesRealModel(reader, lease),
    isStream,
    isBackground,
    isBatch: inspection?.isBatch ?? false,
    wasCut,
    askedAt: lease.ticket.decidedAt,
    endedAt: at,
    outputSeen,
  });
}

/** An API with its own shapes may pass a provider's stream on. A name with no price may mean anything to such an API. */
function namesRealModel(reader: ResponseReader | undefined, { first }: MeteredLease): boolean {
  if (!reader?.isEventStream || !STREAM_TYPE.test(String(reader.header?.('content-type')))) return false;
  const { model } = reader.served();
  return model !== undefined && first.call.pricing.hasPrice(model);
}

/** A response in an unknown format may not be a model's output at all. A cap binds only if the provider gets it. */
function mostOutput(inspection: Inspection, { first }: MeteredLease): number {
  if (!inspection.isKnownFormat) return first.outputTokens;
  return inspection.isCapBinding ? (first.call.maxOutputTokens ?? Infinity) : Infinity;
}

/** Whether a response that should have reported usage had none. */
export function lacksUsage(outcome: Outcome, { wasCut, reader }: Ending, lease: MeteredLease): boolean {
  if (wasCut || outcome.kind !== 'unreported' || outcome.soFar || lease.first.call.hints.units) return false;
  return lease.first.call.inputTokens + outcome.outputTokens > 0 || reader?.isEventStream === true;
}
