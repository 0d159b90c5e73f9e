import type { IncomingMessage, ServerResponse } from 'node:http';
import { checkFields, invalid } from '@tokenweir/common';
import type { Limiter } from '@tokenweir/core';
import { checkLimiter } from '../check.js';
import { buildPage } from './page.js';
import { Recorder } from './recorder.js';
import { snapshotOf } from './snapshot.js';

export interface DashboardOptions<Request> {
  /** Gets the framework's request, or the context of Koa or Hono. Anything but `true` is a refusal. */
  authorize: (request: Request) => boolean | PromiseLike<boolean>;
}

/** A handler for Express, Koa or Fastify. For Hono or a plain `Request`, it gives a `Response`. */
export interface Dashboard<Request> {
  (request: Request, replyOrNext?: unknown): Promise<Request extends WebRequest | HonoContext ? Response : undefined>;
  /** Stops recording. */
  close(): void;
}

type WebRequest = Pick<globalThis.Request, 'method' | 'url' | 'clone'>;
type HonoContext = { readonly req: { readonly raw: WebRequest } };

function webRequestIn(request: unknown): WebRequest | undefined {
  const candidate = (request as Partial<HonoContext>).req?.raw ?? (request as Partial<WebRequest>);
  return typeof candidate.clone === 'function' ? (candidate as WebRequest) : undefined;
}

interface Reply {
  readonly status: number;
  readonly type: string;
  readonly body: string;
}

/** What the three frameworks' handler arguments may have. */
interface Argument {
  readonly raw?: unknown;
  readonly res?: unknown;
  respond?: boolean;
  hijack?(): void;
}

/** Takes the raw response over from whichever framework is calling. */
function claimResponse(request: Argument, second: Argument): ServerResponse {
  if (typeof second === 'function') {
    request.respond = false;
    return request.res as ServerResponse;
  }
  second.hijack?.();
  return (second.raw ?? second) as ServerResponse;
}

/** A read-only page on the limiter's last five minutes. It records from now on. */
export function dashboard<Request = Pick<IncomingMessage, 'headers'>>(
  limiter: Limiter,
  options: DashboardOptions<Request>,
): Dashboard<Request> {
  checkLimiter(limiter);
  if (typeof options?.authorize !== 'function')
    throw invalid('authorize', 'a function that says who may see the dashboard', options?.authorize);
  checkFields('the options of dashboard()', options, ['authorize']);
  const { html, policy } = buildPage();
  const recorder = new Recorder(limiter);

  async function answer(request: Request): Promise<Reply> {
    const { method, url = '' } = webRequestIn(request) ?? (request as IncomingMessage);
    if ((await options.authorize(request)) !== true) return { status: 403, type: 'text/plain', body: 'Forbidden' };
    if (method !== 'GET' && method !== 'HEAD')
      return { status: 405, type: 'text/plain', body: 'The dashboard is read-only.' };
    if (!/[?&]data(=|&|$)/.test(url)) return { status: 200, type: 'text/html', body: html };
    return { status: 200, type: 'application/json', body: JSON.stringify(await snapshotOf(limiter, recorder)) };
  }

  async function handle(request: Request, second: unknown): Promise<Response | undefined> {
    const { status, type, body } = await answer(request).catch((cause: unknown): Reply => {
      limiter.warn({
        code: 'dashboard_failed',
        message: 'The dashboard or its authorize function threw.',
        cause,
      });
      return { status: 500, type: 'text/plain', body: 'Internal Server Error' };
    });
    const headers = {
      'content-type': `${type}; charset=utf-8`,
      'content-security-policy': policy,
      'cache-control': 'no-store',
      'referrer-policy': 'no-referrer',
      'x-content-type-options': 'nosniff',
      allow: 'GET, HEAD',
    };
    if (webRequestIn(request)) return new Response(body, { status, headers });
    const response = claimResponse(request as Argument, second as Argument);
    if (!response.headersSent) response.writeHead(status, headers).end(body);
    return undefined;
  }
  return Object.assign(handle, { close: () => recorder.stop() }) as Dashboard<Request>;
}
