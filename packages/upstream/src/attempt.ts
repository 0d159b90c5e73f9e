import { FAILED, notePoll, type Outcome } from '@tokenweir/core/internal';
import { CAP_HEADER, outcomeOf } from '@tokenweir/http';
import { ResponseReader } from '@tokenweir/llm';
import type { Deployment } from './deployment.js';
import { type Failure, failureOf, mayBeFailure } from './failure.js';
import { copyOf, relay } from './relay.js';
import type { ProviderRequest } from './request.js';
import type { Reservation } from './reservation.js';
import type { Settings } from './settings.js';

/** One model at one target, as a way to serve one call. */
export interface Candidate {
  readonly deployment: Deployment;
  readonly model: string | undefined;
  tries: number;
  notBefore: number;
}

/** A response to pass on, or a failure with the provider's answer or the connection's error. */
export type AttemptResult =
  | { readonly failure?: undefined; readonly response: Response }
  | { readonly failure: Failure; readonly response?: Response; readonly error?: unknown };

/** Sends the request once. However that goes, the reservation is ended, now or when the body does. */
export async function attempt(
  settings: Settings,
  request: ProviderRequest,
  { deployment, model }: Candidate,
  reservation: Reservation,
  signal: AbortSignal | undefined,
): Promise<AttemptResult> {
  const { clock, adaptiveLimiter, attemptTimeoutMs } = settings;
  const { loweredCap, permit } = reservation;
  const { isStreamed, isBackground, isBatch } = request;
  const reader = new ResponseReader(() => clock.now());
  const askedAt = clock.now();
  function outcomeSoFar(wasCut = true): Outcome {
    const cap = permit.lease.request.sentCap;
    const outputSeen = (): number => (cap === 0 ? 0 : Math.min(reader.outputTokens(), cap));
    const isStream = isStreamed || reader.isEventStream;
    return outcomeOf({
      reader,
      usage: reader.usage(),
      isProviders: true,
      isStream,
      isBackground,
      isBatch,
      wasCut,
      askedAt,
      endedAt: clock.now(),
      outputSeen,
    });
  }
  reservation.watch(outcomeSoFar);

  const timeout = attemptTimeoutMs < Infinity ? new AbortController() : undefined;
  const timedOut = (): void => timeout?.abort(new DOMException(`No answer in ${attemptTimeoutMs} ms.`, 'TimeoutError'));
  const cancelTimeout = timeout && clock.setTimer(timedOut, attemptTimeoutMs);
  const anySignal = timeout && signal ? AbortSignal.any([signal, timeout.signal]) : (signal ?? timeout?.signal);
  let isAccepted = false;
  try {
    const response = await settings.fetch(...request.to(deployment.target, model, loweredCap, anySignal));
    adaptiveLimiter.learn(deployment, permit.dispatches, response.headers);
    const headers = {
      'x-tokenweir-target': encodeURI(deployment.target.name),
      'x-tokenweir-model': encodeURI(model ?? ''),
      ...(loweredCap !== undefined && { [CAP_HEADER]: String(loweredCap) }),
    };
    const options = { clock, headers, reader, isStreamed, hidesUsage: request.borrowsUsage(deployment.target) };
    if (request.isBilledBy(response)) {
      isAccepted = true;
      reader.header = (name) => response.headers.get(name);
      function onEnd(wasCut: boolean): void {
        const outcome = outcomeSoFar(wasCut);
        if (!wasCut && outcome.kind === 'reported') deployment.noteOutput(outcome.usage.outputTokens);
        if (!wasCut && outcome.kind === 'unreported') deployment.noteOutput(outcome.outputTokens);
        reservation.end(outcome);
      }
      return { response: await relay(response, { ...options, onEnd }) };
    }
    const body = mayBeFailure(response.status) ? await response.text() : undefined;
    reservation.end(FAILED);
    if (body !== undefined) {
      return {
        failure: failureOf(response, body, clock.now()),
        response: copyOf(response, body, headers),
      } as AttemptResult;
    }
    if (!response.ok || !request.isReplay) return { response };
    return { response: await relay(response, { ...options, onEnd: () => notePoll(reader) }) };
  } catch (error) {
    // A provider bills for a call that it has begun on, whether or not the answer arrives.
    reservation.end(isAccepted || anySignal?.aborted ? outcomeSoFar() : FAILED);
    if (signal?.aborted) throw error;
    return { failure: { kind: 'flaky' }, error };
  } finally {
    cancelTimeout?.();
  }
}
