import { Readable } from 'node:stream';
import { asBuffer, invalid } from '@tokenweir/common';
import { type Context, currentContext, enableContext, runWith } from '@tokenweir/core/context';
import { isArriving } from '@tokenweir/http';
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
type Middleware = (next: Next, execution: { readonly __smithy_context?: { readonly abortSignal?: unknown } }) => Next;

/** A command that is being sent. */
interface Command {
  /** It is `undefined` once an attempt has been accepted, and so has used up its reservation. */
  meter: Meter | undefined;
  begin(request: AwsRequest): Promise<Meter | undefined>;
}

/** Each command runs in a context of its own. The SDK's own context may be shared, if the client caches its middleware. */
const COMMANDS = new WeakMap<Context, Command>();

/** Makes room for a model call, and lowers its cap if it has not been signed. Gives nothing for any other request. */
async function begin(given: AwsRequest, context: Context, signal: AbortSignal | undefined): Promise<Meter | undefined> {
  const { hostname, path, method, headers } = given;
  const body = given.body instanceof Uint8Array ? asBuffer(given.body) : given.body;
  if (typeof body !== 'string' && !Buffer.isBuffer(body)) return undefined;
  const request = await ProviderRequest.from({ url: `https://${hostname}${path}`, method, headers, body, signal });
  if (!request.kind.isPaid) return undefined;
  const call = await beginCall(request, context, signal, false);
  if (call.body !== body) {
    given.body = call.body;
    headers['content-length'] = String(Buffer.byteLength(call.body!));
  }
  return call.meter;
}

/** Runs once for a command, before it is signed and outside the SDK's retries. A refusal is therefore not retried. */
const reserve: Middleware = (next, execution) => async (args) => {
  const context = currentContext();
  if (!hasPayer(context)) return next(args);
  const given = execution.__smithy_context?.abortSignal;
  const signal = given instanceof AbortSignal ? given : undefined;
  const meter = await begin(args.request, context, signal);
  if (!meter) return next(args);

  const command: Command = { meter, begin: (request) => begin(request, context, signal) };
  // The client may send through `fetch`, where `instrument()` must not find a lease.
  const inner: Context = { lease: undefined };
  COMMANDS.set(inner, command);
  try {
    return await runWith(inner, () => next(args));
  } catch (error) {
    command.meter?.fail((error as Error | undefined)?.name === 'AbortError');
    throw error;
  }
};

/** Runs for each attempt, on the response as it came. One that has failed is left alone, as the SDK may retry it. */
const settle: Middleware = (next) => async (args) => {
  const context = currentContext();
  const command = context && COMMANDS.get(context);
  if (!command) return next(args);
  // The SDK also retries a reply that broke off, and the provider bills for both.
  command.meter ??= await command.begin(args.request);
  const result = await next(args);
  const { response } = result;
  const { meter } = command;
  if (!meter || response.statusCode >= 300) return result;
  command.meter = undefined;
  const isNodeStream = response.body instanceof Readable;
  const stream = isNodeStream ? (response.body as Readable) : Readable.fromWeb(response.body as never);
  const { body } = await meter.receive({
    status: response.statusCode,
    headers: response.headers,
    body: bodyFrom(stream),
  });
  const metered = Readable.from(isArriving(body) ? chunksOf(body) : [body ?? ''], {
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
