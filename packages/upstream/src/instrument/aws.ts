import { Readable } from 'node:stream';
import { asBuffer, invalid } from '@tokenweir/common';
import { type Context, currentContext, enableContext, runWith } from '@tokenweir/core/context';
import {
  type Flow,
  isArriving,
  ProviderRequest,
  pipeReadable,
  type ResponseSink,
  toReadable,
  unseen,
} from '@tokenweir/wire';
import type { Relay } from '../relay.js';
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
  /** It is `undefined` once an attempt has used it. */
  relay: Relay | undefined;
  begin(request: AwsRequest): Promise<Relay | undefined>;
}

const NO_REQUEST = { url: '', method: '', headers: {}, body: undefined };

/** Each command runs in a context of its own. The SDK's own context may be shared, if the client caches its middleware. */
const COMMANDS = new WeakMap<Context, Command>();

/** Makes room for a model call, and lowers its cap if it has not been signed. Gives nothing for any other request. */
async function begin(given: AwsRequest, context: Context, signal: AbortSignal | undefined): Promise<Relay | undefined> {
  const { hostname, path, method, headers } = given;
  const body = given.body instanceof Uint8Array ? asBuffer(given.body) : given.body;
  if (typeof body !== 'string' && !Buffer.isBuffer(body)) return undefined;
  const request = await ProviderRequest.from({ url: `https://${hostname}${path}`, method, headers, body });
  if (!request.kind.isPaid) return undefined;
  const call = await beginCall(request, context, signal, false);
  if (call.body !== body) {
    given.body = call.body;
    headers['content-length'] = String(Buffer.byteLength(call.body!));
  }
  return call.relay;
}

/** Runs once for a command, before it is signed and outside the SDK's retries. A refusal is therefore not retried. */
const reserve: Middleware = (next, execution) => async (args) => {
  const context = currentContext();
  if (!hasPayer(context)) return next(args);
  const given = execution.__smithy_context?.abortSignal;
  const signal = given instanceof AbortSignal ? given : undefined;
  const relay = await begin(args.request, context, signal);
  if (!relay) return next(args);

  const command: Command = { relay, begin: (request) => begin(request, context, signal) };
  const inner: Context = { lease: undefined };
  COMMANDS.set(inner, command);
  try {
    return await runWith(inner, () => next(args));
  } finally {
    command.relay?.giveUp();
  }
};

/** Runs for each attempt, on the response as it came. The SDK sends the request, and the relay reads the reply. */
const settle: Middleware = (next) => async (args) => {
  const context = currentContext();
  const command = context && COMMANDS.get(context);
  const relay = command && (command.relay ?? (await command.begin(args.request)));
  if (!relay) return next(args);
  command.relay = undefined;
  let result!: Awaited<ReturnType<Next>>;
  let isNodeStream = true;
  let flow: Flow | undefined;

  async function receive(sink: ResponseSink): Promise<void> {
    result = await unseen(() => next(args));
    const { statusCode: status, headers, body } = result.response;
    isNodeStream = body instanceof Readable;
    sink.head({ status, headers });
    flow = pipeReadable(isNodeStream ? (body as Readable) : Readable.fromWeb(body as never), sink);
  }
  // The request is the SDK's own, so the relay is given none to send.
  const { body } = await relay.send(NO_REQUEST, (_request, sink) => {
    receive(sink).catch((error) => sink.fail(error));
    return { resume: () => flow?.resume(), cancel: (reason) => flow?.cancel(reason) };
  });
  const metered = isArriving(body) ? toReadable(body) : Readable.from([body ?? ''], { objectMode: false });
  result.response.body = isNodeStream ? metered : Readable.toWeb(metered);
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
