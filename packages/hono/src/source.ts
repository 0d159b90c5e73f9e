import type { KeptBody, RequestSource } from '@tokenweir/http';
import type { Context } from 'hono';
import { peerAddressOf } from './connection.js';

async function keptBodyOf({ req }: Context): Promise<KeptBody> {
  const [kind] = Object.keys(req.bodyCache);
  // Hono would make a stream to turn its text into bytes.
  if (kind === 'text') return { bytes: Buffer.from(await req.text()) };
  if (kind !== 'formData') return { bytes: Buffer.from(await req.arrayBuffer()) };
  // A form that has only been kept parsed is written out again, with a new boundary.
  const form = new Request(req.url, { method: 'POST', body: await req.formData() });
  return { bytes: Buffer.from(await form.arrayBuffer()), type: form.headers.get('content-type') ?? undefined };
}

/** The request of one of Hono's contexts, with what Hono and its server know of it. */
export class ContextSource implements RequestSource {
  readonly peerAddress: string | undefined;
  readonly bindings: unknown;
  readonly #context: Context;

  constructor(context: Context) {
    this.#context = context;
    this.peerAddress = peerAddressOf(context);
    this.bindings = context.env;
  }

  get request(): Request {
    return this.#context.req.raw;
  }

  set request(request: Request) {
    this.#context.req.raw = request;
    this.#context.req.bodyCache = {};
  }

  keptBody(): Promise<KeptBody> | undefined {
    return Object.keys(this.#context.req.bodyCache).length > 0 ? keptBodyOf(this.#context) : undefined;
  }

  isBodyCopied(): boolean {
    return this.#context.req.valid('json' as never) !== undefined;
  }
}
