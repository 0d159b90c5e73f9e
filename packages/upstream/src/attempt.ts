import type { EndCall } from '@tokenweir/core/internal';
import { type CallSize, NO_USAGE } from '@tokenweir/core/internal';
import { outputBeyond } from '@tokenweir/http';
import { DEFAULT_OUTPUT_TOKENS, type ResponseReader, type Usage } from '@tokenweir/llm';
import type { Deployment } from './deployment.js';
import { type Failure, failureOf, mayBeFailure } from './failure.js';
import type { Permit } from './quota.js';
import { copyOf, relay } from './relay.js';
import type { ProviderRequest } from './request.js';
import type { Settings } from './settings.js';

/** One model at one target, as a way to serve one call. */
export interface Candidate {
  readonly deployment: Deployment;
  readonly model: string | undefined;
  tries: number;
  notBefore: number;
}

/** A response to pass on, or a failure with the provider's answer or the connection's error. */
export type Outcome =
  | { readonly failure?: undefined; readonly response: Response }
  | { readonly failure: Failure; readonly response?: Response; readonly error?: unknown };

/** The usage of a call that reported none. */
function estimated({ inputTokens = 0 }: CallSize, outputTokens: number): Usage {
  return { ...NO_USAGE, inputTokens, outputTokens };
}

function usageIn(
  reader: ResponseReader,
  wasCut: boolean,
  size: CallSize,
  isBackground: boolean,
): [usage: Usage, isEstimate: boolean] {
  const { maxOutputTokens = Infinity } = size;
  const outputSeen = (): number => (maxOutputTokens === 0 ? 0 : Math.min(reader.outputTokens(), maxOutputTokens));
  const usage = reader.usage();
  if (!usage)
    return [estimated(size, isBackground ? (size.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS) : outputSeen()), true];
  const outputTokens = outputBeyond(usage, reader, wasCut, outputSeen);
  return outputTokens === undefined ? [usage, false] : [{ ...usage, outputTokens }, true];
}

/** Sends the request once. However that goes, the permit and the caller's hold are ended, now or when the body does. */
export async function attempt(
  settings: Settings,
  request: ProviderRequest,
  { deployment, model }: Candidate,
  permit: Permit,
  endCall: EndCall,
  signal: AbortSignal | undefined,
): Promise<Outcome> {
  const { clock, adaptiveLimiter, attemptTimeoutMs } = settings;
  const size = request.sizeFor(model);
  function charge(usage?: Usage, isEstimate = false): void {
    permit.lease.endWithResponse(usage ?? NO_USAGE, isEstimate);
    endCall(usage, isEstimate);
  }

  const timeout = attemptTimeoutMs < Infinity ? new AbortController() : undefined;
  const timedOut = (): void => timeout?.abort(new DOMException(`No answer in ${attemptTimeoutMs} ms.`, 'TimeoutError'));
  const cancelTimeout = timeout && clock.setTimer(timedOut, attemptTimeoutMs);
  const anySignal = timeout && signal ? AbortSignal.any([signal, timeout.signal]) : (signal ?? timeout?.signal);
  let isAccepted = false;
  try {
    const response = await settings.fetch(...request.to(deployment.target, model, anySignal));
    adaptiveLimiter.learn(deployment, permit.dispatches, response.headers);
    const headers = {
      'x-tokenweir-target': encodeURI(deployment.target.name),
      'x-tokenweir-model': encodeURI(model ?? ''),
    };
    if (!request.isBilledBy(response)) {
      const body = mayBeFailure(response.status) ? await response.text() : undefined;
      charge();
      if (body === undefined) return { response };
      return { failure: failureOf(response, body, clock.now()), response: copyOf(response, body, headers) } as Outcome;
    }
    isAccepted = true;
    function onEnd(reader: ResponseReader, wasCut: boolean): void {
      const [usage, isEstimate] = usageIn(reader, wasCut, size, request.isBackground);
      if (!wasCut) deployment.noteOutput(usage.outputTokens);
      charge(usage, isEstimate);
    }
    const hidesUsage = request.borrowsUsage(deployment.target);
    return { response: await relay(response, { clock, headers, isStreamed: request.isStreamed, hidesUsage, onEnd }) };
  } catch (error) {
    // A provider bills for a prompt that it has begun on, whether or not the answer arrives.
    const hasBegun = isAccepted || anySignal?.aborted;
    // Output stops with a stream, but a whole reply is produced all the same.
    const output =
      signal?.aborted && !request.isStreamed ? Math.min(size.maxOutputTokens ?? Infinity, DEFAULT_OUTPUT_TOKENS) : 0;
    if (hasBegun) charge(estimated(size, output), true);
    else charge();
    if (signal?.aborted) throw error;
    return { failure: { kind: 'flaky' }, error };
  } finally {
    cancelTimeout?.();
  }
}
