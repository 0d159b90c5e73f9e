/**
 * Holds a request of `node:http` until an enforcer has seen it. The app's request talks to a server in memory. That sends a
 * second request with the app's own agent and options, or refuses the call.
 */

import type { Agent, ClientRequest, IncomingMessage, RequestOptions, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { Departure } from '@tokenweir/common';
import { uncompressed } from './decoding.js';
import type { Forward } from './interception.js';
import { MemoryConnection } from './memory-connection.js';
import { type Flow, isArriving, joined, type RequestMessage, type ResponseSink, type Transport } from './message.js';
import { pipeReadable } from './streams.js';

/** Marks the options of the second request. `unseen` would lend its context to the app's listeners, and hide their retries. */
export const IS_RESENT: unique symbol = Symbol('resent request');

export interface HeldRequest {
  readonly request: ClientRequest;
  readonly options: RequestOptions;
  readonly agent: Agent;
  readonly url: string;
  hold(message: RequestMessage): Promise<Forward | undefined>;
}

export function holdRequest(held: HeldRequest): void {
  const { request, options, agent } = held;
  const connection = new MemoryConnection(options.timeout ?? Reflect.get(agent, 'options')?.timeout);
  request.onSocket(connection.socket as Socket);
  connection.received
    .then(([incoming, response]) => serve(held, connection, incoming, response))
    .catch((error) => connection.fail(error));
}

async function serve(
  held: HeldRequest,
  connection: MemoryConnection,
  incoming: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const departure = new Departure();
  response.on('close', () => response.writableFinished || departure.abort());
  const message = await messageOf(held.url, incoming);
  const forward = await held.hold(message);
  if (departure.aborted) return;

  const transport = transportFor(held, connection, incoming.rawHeaders);
  const sink = sinkFor(response, connection);
  function follow(flow: Flow): void {
    response.on('drain', () => flow.resume());
    if (departure.aborted) flow.cancel(departure.reason);
    else departure.addEventListener('abort', () => flow.cancel(departure.reason));
  }
  if (!forward) return follow(transport(message, sink));

  const { body, ...head } = await forward(uncompressed(transport), departure);
  if (isArriving(body)) {
    follow(body);
    sink.head(head);
    body.pipe(sink);
  } else {
    sink.head({ ...head, headers: { ...head.headers, 'content-length': String(body?.length ?? 0) } });
    response.end(body);
  }
}

async function messageOf(url: string, incoming: IncomingMessage): Promise<RequestMessage> {
  const chunks: Buffer[] = await incoming.toArray();
  const headers: Record<string, string> = {};
  // The server in memory has met any `Expect`, and the body is now whole.
  const { expect: _expect, 'transfer-encoding': _encoding, ...given } = incoming.headers;
  for (const name in given) headers[name] = String(given[name]);
  return { url, method: incoming.method!, headers, body: chunks.length > 0 ? joined(chunks) : undefined };
}

function sinkFor(response: ServerResponse, connection: MemoryConnection): ResponseSink {
  response.sendDate = false;
  return {
    head: ({ status, statusText, headers }) => response.writeHead(status, statusText, headers).flushHeaders(),
    write: (chunk) => response.write(chunk),
    end: () => response.end(),
    fail: (error) => (response.headersSent ? connection.cut() : connection.fail(error)),
  };
}

/** Sends as the app's request would have been sent. `rawHeaders` tell how it spells the names of its headers. */
function transportFor(held: HeldRequest, connection: MemoryConnection, rawHeaders: readonly string[]): Transport {
  const { request, options, agent } = held;
  const names = rawHeaders.filter((_, index) => index % 2 === 0);
  const spellings = new Map(names.map((name) => [name.toLowerCase(), name]));
  // Proxy agents tell the protocol from which of these modules calls them.
  const client = process.getBuiltinModule(request.protocol === 'https:' ? 'node:https' : 'node:http');

  return ({ method, headers: given, body }, sink) => {
    const headers = Object.fromEntries(
      Object.entries(given).map(([name, value]) => [spellings.get(name) ?? name, value]),
    );
    const own = { agent, method, path: request.path, headers, signal: undefined, [IS_RESENT]: true };
    const sent = client.request({ ...options, ...own });
    let flow: Flow | undefined;
    // The app's own timeout runs on the connection in memory, and overrules the agent's as it would have.
    sent.on('socket', () => {
      if (connection.hasOwnTimeout || request.listenerCount('timeout') > 0) sent.setTimeout(0);
    });
    sent.on('error', (error) => flow || sink.fail(error));
    sent.on('response', (response) => {
      sink.head({ status: response.statusCode!, statusText: response.statusMessage, headers: response.headers });
      flow = pipeReadable(response, sink);
    });
    sent.end(body);
    return { resume: () => flow?.resume(), cancel: () => sent.destroy() };
  };
}
