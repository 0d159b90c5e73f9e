import { NO_USAGE, type Size } from '@tokenweir/core/internal';
import { outputBeyond } from '@tokenweir/http';
import { DEFAULT_OUTPUT_TOKENS, type ResponseReader } from '@tokenweir/llm';
import { type Failure, failureOf, mayBeFailure } from './failure.js';
import type { Lane } from './lane.js';
import { type Bill, type Charge, settleWith } from './payer.js';
import type { Permit } from './quota.js';
import { copyOf, relay } from './relay.js';
import type { ProviderRequest } from './request.js';
import type { Settings } from './settings.js';

/** One model at one target, as a way to serve one call. */
export interface Candidate {
  readonly lane: Lane;
  readonly model: string | undefined;
  tries: number;
  notBefore: number;
}

/** A response to pass on, or a failure with the provider's answer or the connection's error. */
export type Outcome =
  | { readonly failure?: undefined; readonly response: Response }
  | { readonly failure: Failure; readonly response?: Response; readonly error?: unknown };

/** For a call that reported no usage. */
function estimated({ inputTokens = 0 }: Size, outputTokens: number): Charge {
  return { usage: { ...NO_USAGE, inputTokens, outputTokens }, source: 'estimated' };
}

function chargeIn(reader: ResponseReader, wasCut: boolean, size: Size, isBackground: boolean): Charge {
  const { maxOutputTokens = Infinity } = size;
  const outputSeen = (): number => (maxOutputTokens === 0 ? 0 : Math.min(reader.outputTokens(), maxOutputTokens));
  const usage = reader.usage();
  if (!usage) return estimated(size, isBackground ? (size.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS) : outputSeen());
  const outputTokens = outputBeyond(usage, reader, wasCut, outputSeen);
  return outputTokens === undefined
    ? { usage, source: 'reported' }
    : { usage: { ...usage, outputTokens }, source: 'estimated' };
}

/** Sends the request once. However that goes, the permit and the bill are ended, now or when the body does. */
export async function attempt(
  settings: Settings,
  request: ProviderRequest,
  { lane, model }: Candidate,
  permit: Permit,
  bill: Bill,
  signal: AbortSignal | undefined,
): Promise<Outcome> {
  const { clock, pacer, attemptTimeoutMs } = settings;
  const size = request.sizeFor(model);
  function charge(due: Charge | undefined): void {
    settleWith(permit.lease, due ?? { usage: NO_USAGE, source: 'reported' });
    bill(due);
  }

  const timeout = attemptTimeoutMs < Infinity ? new AbortController() : undefined;
  const timedOut = (): void => timeout?.abort(new DOMException(`No answer in ${attemptTimeoutMs} ms.`, 'TimeoutError'));
  const cancelTimeout = timeout && clock.setTimer(timedOut, attemptTimeoutMs);
  const anySignal = timeout && signal ? AbortSignal.any([signal, timeout.signal]) : (signal ?? timeout?.signal);
  let isAccepted = false;
  try {
    const response = await settings.fetch(...request.to(lane.target, model, anySignal));
    pacer.learn(lane, permit.dispatches, response.headers);
    const headers = { 'x-tokenweir-target': encodeURI(lane.target.name), 'x-tokenweir-model': encodeURI(model ?? '') };
    if (!request.isBilledBy(response)) {
      const body = mayBeFailure(response.status) ? await response.text() : undefined;
      charge(undefined);
      if (body === undefined) return { response };
      return { failure: failureOf(response, body, clock.now()), response: copyOf(response, body, headers) } as Outcome;
    }
    isAccepted = true;
    function onEnd(reader: ResponseReader, wasCut: boolean): void {
      const due = chargeIn(reader, wasCut, size, request.isBackground);
      if (!wasCut) lane.noteOutput(due.usage.outputTokens);
      charge(due);
    }
    const hidesUsage = request.borrowsUsage(lane.target);
    return { response: await relay(response, { clock, headers, isStreamed: request.isStreamed, hidesUsage, onEnd }) };
  } catch (error) {
    // A provider bills for a prompt that it has begun on, whether or not the answer arrives.
    const hasBegun = isAccepted || anySignal?.aborted;
    // Output stops with a stream, but a whole reply is produced all the same.
    const output =
      signal?.aborted && !request.isStreamed ? Math.min(size.maxOutputTokens ?? Infinity, DEFAULT_OUTPUT_TOKENS) : 0;
    charge(hasBegun ? estimated(size, output) : undefined);
    if (signal?.aborted) throw error;
    return { failure: { kind: 'flaky' }, error };
  } finally {
    cancelTimeout?.();
  }
}
