import http from 'node:http';
import { buffer } from 'node:stream/consumers';
import { fakeClock } from 'tokenweir';
import { onTestFinished, vi } from 'vitest';
import { chatReply, chatRequest } from './chat.js';
import { listen } from './frameworks.js';
import { collect, leftOf } from './limiter.js';

export const until = (condition) => vi.waitUntil(condition, { interval: 1, timeout: 10_000 });

/** Listens until the test ends, and gives the URL. */
export async function host(server) {
  const { url, stop } = await listen(server);
  onTestFinished(stop);
  return url;
}

/** Sends a request with Node's own client, which decodes nothing. `leave()` drops the connection. */
export function send(url, body, { method = 'POST', headers = {} } = {}) {
  const type = body === undefined ? {} : { 'content-type': 'application/json' };
  const request = http.request(url, { method, headers: { ...type, ...headers } });
  const head = new Promise((resolve) => request.on('response', resolve).on('error', () => {}));
  if (body?.pipe) body.pipe(request);
  else
    request.end(body === undefined || typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body));
  async function whole() {
    const response = await head;
    const bytes = await buffer(response);
    return { status: response.statusCode, headers: response.headers, bytes, json: () => JSON.parse(bytes) };
  }
  return { head, whole, leave: () => request.destroy() };
}

/** Runs an app on `framework` with a fake clock, until the test ends. See `frameworks.ts` for `app`. */
export async function serve(framework, options, app = {}) {
  const clock = fakeClock();
  const seen = [];
  const handler = (request) => {
    seen.push(request);
    return app.handler ? app.handler(request) : { body: chatReply(20, 30) };
  };
  const { limiter, server } = await framework.build({
    ...app,
    handler,
    options: options.limiter ? options : { clock, ...options },
  });
  const url = await host(server);
  const start = (body = chatRequest(), { path = '/v1/chat/completions', ...init } = {}) =>
    send(url + path, body ?? undefined, init);
  const idle = () => until(() => limiter.stats().active === 0);
  return {
    url,
    clock,
    limiter,
    seen,
    start,
    idle,
    warnings: collect(limiter, 'warning'),
    post: (body = undefined, init = undefined) => start(body, init).whole(),
    /** What remains for a key, once every lease has ended. */
    left: async (key = '127.0.0.1') => (await idle()) && leftOf(limiter, { key }),
  };
}

/** A promise that handlers wait on until the test opens it. */
export function latch() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { opened, open };
}
