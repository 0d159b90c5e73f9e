import Fastify, { type FastifyError, type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import type { Logger } from 'pino';
import { adminApi } from './admin/index.js';
import { clientApi } from './client/index.js';
import { RequestError } from './errors.js';
import { monitoring } from './monitoring.js';
import type { Parts } from './parts.js';

/** A client has this long to send a request. A reply may take any time. */
const REQUEST_TIMEOUT_MS = 300_000;

/** The clients of OpenAI, Anthropic and Google all find the message in this shape. */
function send(reply: FastifyReply, { statusCode, code, message }: RequestError): void {
  if (statusCode === 503) reply.header('retry-after', 1);
  // Claude Code would otherwise keep trying a refused key, and show its user nothing.
  if (statusCode === 401) reply.header('x-should-retry', 'false');
  reply.code(statusCode).send({ type: 'error', error: { type: code, code, message } });
}

function answerTo(error: FastifyError, log: Logger): RequestError {
  const { statusCode = 500, code, message } = error;
  if (error instanceof RequestError) return error;
  if (statusCode < 500)
    return new RequestError(statusCode, code?.startsWith('FST_') ? 'invalid_request' : code, message);
  log.error({ code: 'internal_error', stack: error.stack }, 'A request failed.');
  return new RequestError(500, 'internal_error', "The request failed. See the gateway's log.");
}

/** A URL may have a key or a client's text in it, so only the route is logged. The ledger has each call's model and cost. */
function logRequest(log: Logger, { method, routeOptions, clientKey }: FastifyRequest, reply: FastifyReply): void {
  const route = routeOptions.url;
  if (route === '/health' || route === '/ready') return;
  const durationMs = Math.round(reply.elapsedTime);
  log.info(
    { method, route, status: reply.statusCode, durationMs, keyId: clientKey?.id, team: clientKey?.team },
    'request',
  );
}

export async function createApp(parts: Parts): Promise<FastifyInstance> {
  const { log } = parts;
  // Fastify's own logger stays off, since it logs URLs.
  const app = Fastify({ requestTimeout: REQUEST_TIMEOUT_MS });
  app.setErrorHandler((error: FastifyError, _request, reply) => send(reply, answerTo(error, log)));
  app.addHook('onResponse', (request, reply, done) => {
    logRequest(log, request, reply);
    done();
  });
  await app.register(adminApi, { parts, prefix: '/admin' });
  await app.register(monitoring, { parts });
  await app.register(clientApi, { parts });
  return app;
}
