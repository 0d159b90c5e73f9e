/** The steps of one call through the targets, which `upstream.fetch` and the proxy share. */

import type { Signal } from '@tokenweir/common';
import type { Refusal } from '@tokenweir/core';
import type { Context } from '@tokenweir/core/context';
import { refusalOfBody } from '@tokenweir/http';
import { jsonMessage, type ResponseHead, type ResponseMessage, type Transport } from '@tokenweir/wire';
import type { AddressedRequest } from './addressed-request.js';
import type { AttemptResult } from './attempt.js';
import { ProviderCall } from './call.js';
import { Caller } from './caller.js';
import { candidatesFor } from './candidates.js';
import type { Settings } from './settings.js';

/** An error that the providers' clients show, and do not retry. */
export function finalError(status: number, code: string, message: string): ResponseMessage {
  const error = { message, type: status < 500 ? 'invalid_request_error' : 'api_error', code };
  return jsonMessage(status, { error }, { 'x-should-retry': 'false' });
}

function unservable({ request: { model, isRoutable, url }, isProxied }: AddressedRequest): ResponseMessage {
  const what =
    model !== undefined && (isRoutable || isProxied)
      ? `the model ${JSON.stringify(model.slice(0, 200))} in this wire format`
      : isProxied
        ? 'this wire format'
        : url.origin;
  return finalError(404, 'no_target', `No target serves ${what}.`);
}

/** A failure's response is marked, so that the client does not begin the retries over again, or sleep for a day. */
export async function send(
  settings: Settings,
  addressed: AddressedRequest,
  context: Context | undefined,
  signal: Signal | undefined,
  transport: Transport,
  onHeld?: (head: ResponseHead) => void,
): Promise<AttemptResult | Refusal> {
  const { request } = addressed;
  const { downgrade, door } = settings;
  const caller = new Caller(context, door.maxWaitOf({}), signal);
  const prohibition = request.isRoutable ? caller.refuseIfForbidden(request) : undefined;
  if (prohibition) return caller.noteRefusal(prohibition);
  const mayDowngrade = downgrade && request.isRoutable && request.generates;
  const candidates = candidatesFor(
    settings,
    addressed,
    caller,
    mayDowngrade ? await caller.hasSpent(downgrade.at) : false,
  );
  if (candidates.length === 0) return { failure: undefined, response: unservable(addressed) };
  try {
    const result = await new ProviderCall(settings, addressed, caller, candidates).run(transport, onHeld);
    if ('failure' in result && result.failure && result.response) result.response.headers['x-should-retry'] = 'false';
    return 'ok' in result ? caller.noteRefusal(result) : result;
  } catch (error) {
    return caller.noteRefusal(refusalOfBody(error));
  }
}
