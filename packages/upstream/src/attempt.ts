import { CAP_HEADER, type ResponseMessage } from '@tokenweir/http';
import type { AddressedRequest } from './addressed-request.js';
import type { Candidate } from './candidates.js';
import type { Deployment } from './deployment.js';
import { type Failure, failureOf, isMistake } from './failover/failure.js';
import { StallTimer } from './failover/stall-timer.js';
import { Meter, type MeterOptions } from './meter.js';
import type { Dispatches } from './quota/adaptive-limiter.js';
import type { Reservation } from './reservation.js';
import type { Settings } from './settings.js';
import { untilAborted } from './signals.js';
import type { Transport } from './transports/transport.js';

/** A candidate that has room for one attempt. */
export interface Ready {
  readonly candidate: Candidate;
  readonly reservation: Reservation;
  readonly dispatches: Dispatches;
  /** Leaves the probing of a rested deployment to the next call, if this attempt was to do it. */
  readonly releaseProbe: () => void;
}

export interface AttemptOptions {
  readonly transport: Transport;
  readonly signal: AbortSignal | undefined;
  /** How long the provider may be silent. */
  readonly timeoutMs: number;
  /** Whether another candidate could take over. */
  readonly hasAlternative: boolean;
}

/** A response to pass on, or a failure with the provider's answer or the connection's error. */
export type AttemptResult =
  | { readonly failure: undefined; readonly response: ResponseMessage }
  | {
      readonly failure: Failure;
      readonly response?: ResponseMessage;
      readonly error?: unknown;
      readonly hasTimedOut?: boolean;
    };

/** They are made outside `attempt`, so that a long stream does not keep the prompt in memory through them. */
function listenersFor(
  { storedState }: Settings,
  deployment: Deployment,
  { onRead }: AddressedRequest,
): Pick<MeterOptions, 'onReply' | 'onRead'> {
  return {
    onReply(outcome) {
      if (outcome.kind === 'reported') deployment.noteOutput(outcome.usage.outputTokens);
      if (outcome.kind === 'unreported') deployment.noteOutput(outcome.outputTokens);
    },
    onRead: storedState
      ? (reader) => {
          storedState.noteReply(deployment.target, reader);
          onRead?.(reader);
        }
      : onRead,
  };
}

/** A client's text may be long, or have half of a surrogate pair, which `encodeURI` throws on. */
function asHeader(text: string): string {
  return encodeURI(Buffer.from(text.slice(0, 200)).toString());
}

/** Sends the request once. However that goes, the reservation is ended, now or when the body does. */
export async function attempt(
  settings: Settings,
  addressed: AddressedRequest,
  { candidate: { deployment, model }, reservation, dispatches, releaseProbe }: Ready,
  { transport, signal, timeoutMs, hasAlternative }: AttemptOptions,
): Promise<AttemptResult> {
  const { clock, adaptiveLimiter } = settings;
  const { target } = deployment;
  const { loweredCap } = reservation;
  const stallTimer = timeoutMs < Infinity ? new StallTimer(clock, timeoutMs) : undefined;
  const anySignal =
    stallTimer && signal ? AbortSignal.any([signal, stallTimer.signal]) : (signal ?? stallTimer?.signal);
  const { onReply, onRead } = listenersFor(settings, deployment, addressed);
  const meter = new Meter({
    clock,
    kind: addressed.request.kind,
    reservation,
    hidesUsage: addressed.borrowsUsage(target),
    stallTimer,
    waitsForEvent: hasAlternative,
    onReply,
    onRead,
  });
  let isSent = false;
  try {
    // A function that fetches a token may hang too.
    const message = await untilAborted(addressed.to(target, model, loweredCap, anySignal), anySignal);
    isSent = true;
    const arriving = await transport(message);
    adaptiveLimiter.learn(deployment, dispatches, arriving.headers);
    const response = await meter.receive(arriving);
    response.headers['x-tokenweir-target'] = asHeader(target.name);
    response.headers['x-tokenweir-model'] = asHeader(model ?? '');
    if (loweredCap !== undefined) response.headers[CAP_HEADER] = String(loweredCap);
    const error = response.status >= 400 ? String(response.body ?? '') : meter.reader.openingError;
    return { failure: error === undefined ? undefined : failureOf(response, error, clock.now()), response };
  } catch (error) {
    meter.fail(isSent && anySignal?.aborted === true);
    if (signal?.aborted) throw error;
    // Any error from a target's key function is that target's failure, and another target may still serve.
    if (isSent && isMistake(error)) {
      releaseProbe();
      throw error;
    }
    return { failure: { kind: 'flaky' }, error, hasTimedOut: stallTimer?.signal.aborted };
  }
}
