import type { Outcome } from '@tokenweir/core/internal';
import { CAP_HEADER, type ResponseMessage } from '@tokenweir/http';
import type { ResponseReader } from '@tokenweir/llm';
import type { AddressedRequest } from './addressed-request.js';
import type { Candidate } from './candidates.js';
import type { Deployment } from './deployment.js';
import { type Failure, failureOf } from './failover/failure.js';
import { StallTimer } from './failover/stall-timer.js';
import { Meter } from './meter.js';
import type { Dispatches } from './quota/adaptive-limiter.js';
import type { Reservation } from './reservation.js';
import type { Settings } from './settings.js';
import type { Transport } from './transports/transport.js';

/** A candidate that has room for one attempt. */
export interface Ready {
  readonly candidate: Candidate;
  readonly reservation: Reservation;
  readonly dispatches: Dispatches;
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

/** It is made outside `attempt`, so that a long stream does not keep the prompt in memory through it. */
function learnerFor(
  { storedState }: Settings,
  deployment: Deployment,
): (outcome: Outcome, reader: ResponseReader) => void {
  return (outcome, reader) => {
    if (outcome.kind === 'reported') deployment.noteOutput(outcome.usage.outputTokens);
    if (outcome.kind === 'unreported') deployment.noteOutput(outcome.outputTokens);
    storedState?.noteReply(deployment.target, reader);
  };
}

/** Sends the request once. However that goes, the reservation is ended, now or when the body does. */
export async function attempt(
  settings: Settings,
  addressed: AddressedRequest,
  { candidate: { deployment, model }, reservation, dispatches }: Ready,
  { transport, signal, timeoutMs, hasAlternative }: AttemptOptions,
): Promise<AttemptResult> {
  const { clock, adaptiveLimiter } = settings;
  const { target } = deployment;
  const { loweredCap } = reservation;
  const stallTimer = timeoutMs < Infinity ? new StallTimer(clock, timeoutMs) : undefined;
  const anySignal =
    stallTimer && signal ? AbortSignal.any([signal, stallTimer.signal]) : (signal ?? stallTimer?.signal);
  const meter = new Meter({
    clock,
    kind: addressed.request.kind,
    reservation,
    hidesUsage: addressed.borrowsUsage(target),
    stallTimer,
    waitsForEvent: hasAlternative,
    onReply: learnerFor(settings, deployment),
  });
  let isSent = false;
  try {
    const message = await untilAborted(addressed.to(target, model, loweredCap, anySignal), anySignal);
    isSent = true;
    const arriving = await transport(message);
    adaptiveLimiter.learn(deployment, dispatches, arriving.headers);
    const response = await meter.receive(arriving);
    response.headers['x-tokenweir-target'] = encodeURI(target.name);
    response.headers['x-tokenweir-model'] = encodeURI(model ?? '');
    if (loweredCap !== undefined) response.headers[CAP_HEADER] = String(loweredCap);
    const error = response.status >= 400 ? String(response.body ?? '') : meter.reader.openingError;
    return { failure: error === undefined ? undefined : failureOf(response, error, clock.now()), response };
  } catch (error) {
    meter.fail(isSent && anySignal?.aborted === true);
    if (signal?.aborted) throw error;
    return { failure: { kind: 'flaky' }, error, hasTimedOut: stallTimer?.signal.aborted };
  }
}

/** A function that fetches a token may hang too. */
function untilAborted<Value>(pending: Value | Promise<Value>, signal: AbortSignal | undefined): Value | Promise<Value> {
  signal?.throwIfAborted();
  if (!signal || !(pending instanceof Promise)) return pending;
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(signal.reason);
    signal.addEventListener('abort', onAbort);
    pending.then(resolve, reject).finally(() => signal.removeEventListener('abort', onAbort));
  });
}
