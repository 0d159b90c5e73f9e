/** Hono's server for Node passes its own request and response as `c.env`. An app may pass those on to other requests. */

import { sharedSymbol } from '@tokenweir/common';
import type { NodeMessages } from '@tokenweir/http';
import type { Context } from 'hono';

/** Gives the bindings behind a watched `c.env`, so that a limiter's own reading of them goes unnoticed. */
const UNWATCHED = sharedSymbol('unwatched bindings');

export function nodeBindingsOf({ env }: Context): NodeMessages | undefined {
  const bindings = env?.[UNWATCHED] ?? env;
  return bindings?.incoming && bindings.outgoing ? bindings : undefined;
}

/** Calls `listener` whenever `c.env.outgoing` is read in this context, or in one that its `env` is passed on to. */
export function onOutgoingRead(context: Context, listener: () => void): void {
  const unwatched = nodeBindingsOf(context);
  context.env = new Proxy(context.env, {
    get(env, name) {
      if (name === 'outgoing') listener();
      return name === UNWATCHED ? unwatched : env[name];
    },
  });
}
