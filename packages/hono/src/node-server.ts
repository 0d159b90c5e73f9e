/**
 * What Hono's server for Node keeps behind its requests and responses. It makes their web streams only on demand, and
 * not asking for those saves about 250 µs a request. It has no public way to do that, so this looks at their hidden
 * fields. Any other object, or a later shape, gives `undefined` and is read in the standard way.
 */

import type { NodeMessages } from '@tokenweir/http';
import type { Context } from 'hono';
import { nodeBindingsOf } from './node-bindings.js';

function hiddenFieldsOf(target: object): unknown[] {
  return Object.getOwnPropertySymbols(target).map((symbol) => Reflect.get(target, symbol));
}

/** Node's own request and response, unless middleware has put another request in the place of the server's. */
export function nodeMessagesOf(context: Context): NodeMessages | undefined {
  const bindings = nodeBindingsOf(context);
  return bindings && hiddenFieldsOf(context.req.raw).includes(bindings.incoming) ? bindings : undefined;
}

/** The text or bytes that a response was made from. The server keeps them as `[status, body, headers]`. */
export function wholeBodyOf(response: Response): string | Uint8Array | undefined {
  const [status, body] = hiddenFieldsOf(response).find(Array.isArray) ?? [];
  return status === response.status && (typeof body === 'string' || body instanceof Uint8Array) ? body : undefined;
}
