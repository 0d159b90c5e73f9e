import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2';

export type RawRequest = IncomingMessage | Http2ServerRequest;
export type RawResponse = ServerResponse | Http2ServerResponse;

export function isDestroyed(response: RawResponse): boolean {
  return response.destroyed || ('stream' in response && response.stream.destroyed);
}

/** Whether the server has handed the request's connection over to an `upgrade` listener, as for a WebSocket. */
export function isUpgrade(request: RawRequest): boolean {
  return (request as { upgrade?: boolean }).upgrade === true;
}
