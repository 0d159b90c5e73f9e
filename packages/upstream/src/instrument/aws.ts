import { Readable } from 'node:stream';
import { asBuffer, invalid } from '@tokenweir/common';
import { currentContext, enableContext, runWith } from '@tokenweir/core/internal';
import type { Meter } from '../meter.js';
import { ProviderRequest } from '../request.js';
import { bodyFrom } from '../transports/node.js';
import { chunksOf } from '../transports/transport.js';
import { beginCall, hasPayer } from './call.js';

/** A client of the AWS SDK, such as `BedrockRuntimeClient`. */
export interface AwsClient {
  readonly middlewareStack: { add(middleware: never, options: never): void };
}

interface AwsRequest {
  readonly hostname: string;
  readonly path: string;
  readonly method: string;
  readonly headers: Record<string, string>;
  body: unknown;
}

interface AwsResponse {
  readonly statusCode: number;
  readonly headers: Record<string, string>;
  body: unknown;
}

type Next = (args: { readonly request: AwsRequest }) => Promise<{ readonly response: AwsResponse }>;
/** `command` is an object that the SDK makes for each command, and gives to all its middleware. */
type Middleware = (next: Next, command: object) => Next;

const METERED = new WeakMap<object, Meter>();

/** Runs once for a command, before it is signed and outside the SDK's retries. A refusal is therefore not retried. */
const reserve: Middleware = (next, command) => async (args) => {
  const context = currentContext();
  const { hostname, path, method, headers, body: given } = args.request;
  const body = given instanceof Uint8Array ? asBuffer(given) : given;
  if (!hasPayer(context) || !(typeof body === 'string' || Buffer.isBuffer(body))) return next(args);
  const request = await ProviderRequest.from({
    url: `https://${hostname}${path}`,
    method,
    headers: {},
    body,
    signal: undefined,
  });
  if (!request.kind.isPaid) return next(args);

  const call = await beginCall(request, context, undefined, false);
  if (call.body !== body) {
    args.request.body = call.body;
    headers['content-length'] = String(Buffer.byteLength(call.body!));
  }
  METERED.set(command, call.meter);
  try {
    // The client may send through `fetch`, where `instrument()` must not find a lease.
    return await runWith({ lease: undefined }, () => next(args));
  } catch (error) {
    call.meter.fail((error as Error | undefined)?.name === 'AbortError');
    throw error;
  }
};

/** Runs for each attempt, on the response as it came. One that has failed is left alone, as the SDK may retry it. */
const settle: Middleware = (next, command) => async (args) => {
  const result = await next(args);
  const { response } = result;
  const meter = METERED.get(command);
  if (!meter || response.statusCode >= 300) return result;
  const isNodeStream = response.body instanceof Readable;
  const stream = isNodeStream ? (response.body as Readable) : Readable.fromWeb(response.body as never);
  const { body } = await meter.receive({
    status: response.statusCode,
    headers: response.headers,
    body: bodyFrom(stream),
  });
  const metered = Readable.from(body === undefined || Buffer.isBuffer(body) ? [body ?? ''] : chunksOf(body), {
    objectMode: false,
  });
  response.body = isNodeStream ? metered : Readable.toWeb(metered);
  return result;
};

/** Meters the model calls of an AWS client as `instrument()` does those of `fetch`, and returns the client. */
export function instrumentAws<Client extends AwsClient>(client: Client): Client {
  if (typeof client?.middlewareStack?.add !== 'function') {
    throw invalid('the argument of instrumentAws()', 'a client of the AWS SDK, version 3', typeof client);
  }
  enableContext();
  const options = { priority: 'low', override: true };
  client.middlewareStack.add(reserve as never, { ...options, name: 'tokenweirReserve', step: 'build' } as never);
  client.middlewareStack.add(settle as never, { ...options, name: 'tokenweirSettle', step: 'deserialize' } as never);
  return client;
}
