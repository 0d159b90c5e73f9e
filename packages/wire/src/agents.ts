/** Intercepts the requests that `node:http` and `node:https` give an agent. */

import type { Agent, ClientRequest, IncomingMessage, RequestOptions } from 'node:http';
import { holdRequest, IS_RESENT } from './held-request.js';
import { interestIn } from './interception.js';
import { joined, type RequestMessage, type ResponseSink } from './message.js';

/** What Node asks of an agent. Some, such as those of agent-base 6, do not extend its own. */
interface AnyAgent extends Agent {
  addRequest(request: ClientRequest, options: RequestOptions, ...rest: unknown[]): void;
}

const intercepted = new WeakSet<AnyAgent>();

/**
 * A request's constructor sets its `agent` just before it asks that for a socket. That is the one place which every client and
 * every kind of agent passes, however early it took its copy of `http.request`.
 */
export function interceptAgents(): void {
  Object.defineProperty(process.getBuiltinModule('node:http').ClientRequest.prototype, 'agent', {
    configurable: true,
    set(agent: AnyAgent | undefined) {
      Object.defineProperty(this, 'agent', { value: agent, configurable: true, enumerable: true, writable: true });
      if (typeof agent?.addRequest === 'function' && !intercepted.has(agent)) intercept(agent);
    },
  });
}

function intercept(agent: AnyAgent): void {
  intercepted.add(agent);
  const { addRequest } = agent;
  agent.addRequest = function (request, options, ...rest) {
    // One agent may pass a request on to another.
    const isNew = Reflect.get(request, 'agent') === agent && !Reflect.get(options, IS_RESENT);
    if (!isNew || !isTaken(request, options, agent)) addRequest.call(this, request, options, ...rest);
  };
}

/** Sees to a new request, and returns whether its agent is to be kept out of it. */
function isTaken(request: ClientRequest, options: RequestOptions, agent: Agent): boolean {
  // A request to a proxy has its whole URL for a path.
  const path = request.path.replace(/^https?:\/\/[^/]*/, '');
  const interest = interestIn(request.method, path, () => String(request.getHeader('content-type') ?? ''));
  if (!interest) return false;
  const host = request.getHeader('host') ?? request.host;
  const url = path === request.path ? `${request.protocol}//${host}${path}` : request.path;
  if (!URL.canParse(url)) return false;

  if ('watcher' in interest) {
    onSent(request, url, (message) => tapResponse(request, interest.watcher.watchCall(message)));
    return false;
  }
  const { enforcer, context } = interest;
  const hold = async (message: RequestMessage) => enforcer.hold(message, context);
  if (context?.lease) {
    holdRequest({ request, options, agent, url, hold });
    return true;
  }
  // A call with no lease is only warned of.
  onSent(request, url, (message) => hold(message).catch(() => {}));
  return false;
}

/** Shows `listener` the arguments of each call of a method, which then runs as it would have. */
function before(target: object, name: string, listener: (...args: never[]) => void): void {
  const method = Reflect.get(target, name);
  Reflect.set(target, name, function (this: unknown, ...args: never[]) {
    listener(...args);
    return method.apply(this, args);
  });
}

/** Gives a copy of the request once the app has written all of it. */
function onSent(request: ClientRequest, url: string, listener: (message: RequestMessage) => void): void {
  const chunks: Buffer[] = [];
  function keep(chunk: unknown, encoding: unknown): void {
    if (chunk instanceof Uint8Array) chunks.push(Buffer.from(chunk));
    else if (typeof chunk === 'string')
      chunks.push(Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8'));
  }
  before(request, 'write', keep);
  before(request, 'end', (chunk: unknown, encoding: unknown) => {
    if (request.writableEnded || request.destroyed) return;
    keep(chunk, encoding);
    const headers = Object.fromEntries(request.getHeaderNames().map((name) => [name, String(request.getHeader(name))]));
    listener({ url, method: request.method, headers, body: chunks.length > 0 ? joined(chunks.splice(0)) : undefined });
  });
}

/** Shows `sink` the response as it arrives. It adds no listener, as Node acts on whether there are any. */
function tapResponse(request: ClientRequest, sink: ResponseSink): void {
  let isSent = false;
  let isOver = false;
  function end(error?: unknown): void {
    if (isOver) return;
    isOver = true;
    if (error) sink.fail(error);
    else sink.end();
  }
  function onResponse(response: IncomingMessage): void {
    sink.head({ status: response.statusCode!, headers: response.headers });
    before(response, 'push', (chunk: Buffer | null) => {
      if (chunk && !isOver) sink.write(chunk);
      else if (response.complete) end();
    });
  }
  const giveUp = (): void => end(new DOMException('The response was cut off.', 'AbortError'));
  // The app may answer its own client before Node has told it of the error.
  before(request, 'destroy', () => (isSent ? giveUp() : end(new Error('The request was not sent.'))));
  before(request, 'emit', (event: string, value: unknown) => {
    if (event === 'finish') isSent = true;
    else if (event === 'response') onResponse(value as IncomingMessage);
    // A request is destroyed before its error only if this side has closed the socket.
    else if (event === 'error' && !(isSent && request.destroyed)) end(value);
    else if (event === 'error' || event === 'close') giveUp();
  });
}
