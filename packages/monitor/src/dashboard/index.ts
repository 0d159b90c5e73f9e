import type { IncomingMessage } from 'node:http';
import { checkFields, invalid, placeOf } from '@tokenweir/common';
import type { Limiter } from '@tokenweir/core';
import { checkLimiter } from '../check.js';
import { departureOf, type HonoContext, readRequest, respond, type WebRequest } from './frameworks.js';
import { History, type LedgerLike } from './history.js';
import { buildPage } from './page.js';
import { plain, type Reply, Routes } from './routes.js';
import { UpstreamHealth, type UpstreamLike } from './upstream-health.js';

export interface DashboardOptions<Request> {
  /** Gets the framework's request, or the context of Koa or Hono. Anything but `true` is a refusal. */
  authorize: (request: Request) => boolean | PromiseLike<boolean>;
  /** Adds the history of spend. */
  ledger?: LedgerLike;
  /** Where the history's days begin, such as `'Europe/Berlin'`. Default `'UTC'`. */
  timeZone?: string;
  /** Adds the health of its targets. */
  upstream?: UpstreamLike;
}

/** A handler for Express, Koa or Fastify. For Hono or a plain `Request`, it gives a `Response`. */
export interface Dashboard<Request> {
  (request: Request, replyOrNext?: unknown): Promise<Request extends WebRequest | HonoContext ? Response : undefined>;
  /** Stops recording. */
  close(): void;
}

/** The page sends a view's parameters in this header. An operator may search for an API key, and URLs end up in logs. */
const PARAMETERS_HEADER = 'x-tokenweir-view';

function historyFor({ ledger, timeZone }: DashboardOptions<never>, { clock }: Limiter): History | undefined {
  if (ledger === undefined) {
    if (timeZone !== undefined) throw invalid('timeZone', 'left out unless there is a ledger', timeZone);
    return undefined;
  }
  if (typeof ledger?.query !== 'function' || typeof ledger.csvStream !== 'function') {
    throw invalid('ledger', 'the result of ledger()', typeof ledger);
  }
  return new History(ledger, placeOf('timeZone', timeZone ?? 'UTC'), clock);
}

/** A read-only page on the limiter, its callers and its budgets. It records from now on. */
export function dashboard<Request = Pick<IncomingMessage, 'headers'>>(
  limiter: Limiter,
  options: DashboardOptions<Request>,
): Dashboard<Request> {
  checkLimiter(limiter);
  if (typeof options?.authorize !== 'function')
    throw invalid('authorize', 'a function that says who may see the dashboard', options?.authorize);
  checkFields('the options of dashboard()', options, ['authorize', 'ledger', 'timeZone', 'upstream']);
  const { upstream } = options;
  if (upstream !== undefined && (typeof upstream?.status !== 'function' || !upstream.limiter)) {
    throw invalid('upstream', 'the result of createUpstream()', typeof upstream);
  }
  const history = historyFor(options, limiter);
  const { html, policy } = buildPage(history !== undefined);
  const routes = new Routes(limiter, history, upstream && new UpstreamHealth(upstream));

  async function answer(request: Request, second: unknown): Promise<Reply> {
    const { method, query, header } = readRequest(request, PARAMETERS_HEADER);
    if ((await options.authorize(request)) !== true) return plain(403, 'Forbidden');
    if (method !== 'GET' && method !== 'HEAD') return plain(405, 'The dashboard is read-only.');
    const view = query.get('data');
    if (view === null) return { status: 200, type: 'text/html', body: html };
    return routes.answer(view, header === '' ? query : new URLSearchParams(header), () => departureOf(request, second));
  }

  async function handle(request: Request, second: unknown): Promise<Response | undefined> {
    const reply = await answer(request, second).catch((cause: unknown): Reply => {
      const message =
        'The dashboard answered 500, as it or its authorize function threw. Have that give false to refuse.';
      limiter.warn({ code: 'dashboard_failed', message, cause });
      return plain(500, 'Internal Server Error');
    });
    const headers = {
      'content-type': `${reply.type}; charset=utf-8`,
      'content-security-policy': policy,
      'cache-control': 'no-store',
      'referrer-policy': 'no-referrer',
      'x-content-type-options': 'nosniff',
      allow: 'GET, HEAD',
      ...reply.headers,
    };
    return respond(request, second, reply.status, headers, reply.body);
  }
  return Object.assign(handle, { close: () => routes.stop() }) as Dashboard<Request>;
}
