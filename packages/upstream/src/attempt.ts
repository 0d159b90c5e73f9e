import { NO_USAGE, type Size } from '../../core/dist/internal.js';
import { outputBeyond } from '../../http/dist/index.js';
import type { ResponseReader, Usage } from '../../llm/dist/index.js';
import { type Failure, failureOf, mayBeFailure } from './failure.js';
import type { Lane } from './lane.js';
import type { Bill } from './payer.js';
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

function usageIn(
  reader: ResponseReader,
  wasCut: boolean,
  { inputTokens = 0, maxOutputTokens = Infinity }: Size,
): Usage {
  const outputSeen = (): number => (maxOutputTokens === 0 ? 0 : Math.min(reader.outputTokens(), maxOutputTokens));
  const usage = reader.usage();
  if (!usage) return { ...NO_USAGE, inputTokens, outputTokens: outputSeen() };
  return { ...usage, outputTokens: outputBeyond(usage, reader, wasCut, outputSeen) ?? usage.outputTokens };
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
  function charge(usage: Usage | undefined): void {
    permit.lease.settle(usage ?? NO_USAGE);
    bill(usage);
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
    if (!response.ok || !request.isModelCall) {
      const body = mayBeFailure(response.status) ? await response.text() : undefined;
      charge(undefined);
      if (body === undefined) return { response };
      return { failure: failureOf(response, body, clock.now()), response: copyOf(response, body, headers) } as Outcome;
    }
    isAccepted = true;
    function onEnd(reader: ResponseReader, wasCut: boolean): void {
      const usage = usageIn(reader, wasCut, size);
      if (!wasCut) lane.noteOutput(usage.outputTokens);
      charge(usage);
    }
    const hidesUsage = request.borrowsUsage(lane.target);
    return { response: await relay(response, { clock, headers, isStreamed: request.isStreamed, hidesUsage, onEnd }) };
  } catch (error) {
    // A provider bills for a prompt that it has begun on, whether or not the answer arrives.
    charge(isAccepted || anySignal?.aborted ? { ...NO_USAGE, inputTokens: size.inputTokens ?? 0 } : undefined);
    if (signal?.aborted) throw error;
    return { failure: { kind: 'flaky' }, error };
  } finally {
    cancelTimeout?.();
  }
}
