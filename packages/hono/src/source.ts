import type { KeptBody, NodeMessages, RequestSource } from '@tokenweir/http';
import type { Context } from 'hono';
import { peerAddressOf } from './connection.js';
import { nodeBindingsOf, onOutgoingRead } from './node-bindings.js';
import { nodeMessagesOf, wholeBodyOf } from './node-server.js';

async function keptBodyOf({ req }: Context): Promise<KeptBody> {
  if (Object.keys(req.bodyCache)[0] !== 'formData') return { bytes: await req.arrayBuffer() };
  // A form that has only been kept parsed is written out again, with a new boundary.
  const form = new Request(req.url, { method: 'POST', body: await req.formData() });
  return { bytes: await form.arrayBuffer(), type: form.headers.get('content-type') ?? undefined };
}

/** The request of one of Hono's contexts, with what Hono and its server know of it. */
export class ContextSource implements RequestSource {
  readonly peerAddress: string | undefined;
  readonly writableMessages: NodeMessages | undefined;
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.peerAddress = peerAddressOf(context);
    this.writableMessages = nodeBindingsOf(context);
  }

  get request(): Request {
    return this.#context.req.raw;
  }

  set request(request: Request) {
    this.#context.req.raw = request;
    this.#context.req.bodyCache = {};
  }

  nodeMessages(): NodeMessages | undefined {
    return nodeMessagesOf(this.#context);
  }

  wholeBodyOf(response: Response): string | Uint8Array | undefined {
    return wholeBodyOf(response);
  }

  /** This header marks the Node server's `RESPONSE_ALREADY_SENT`. */
  isStandIn(response: Response): boolean {
    return response.headers.has('x-hono-already-sent');
  }

  hasResponse(): boolean {
    return this.#context.finalized;
  }

  onResponseTaken(listener: () => void): void {
    onOutgoingRead(this.#context, listener);
  }

  keptBody(): Promise<KeptBody> | undefined {
    return Object.keys(this.#context.req.bodyCache).length > 0 ? keptBodyOf(this.#context) : undefined;
  }

  isBodyCopied(): boolean {
    return this.#context.req.valid('json' as never) !== undefined;
  }
}
