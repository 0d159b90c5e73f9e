import type { FastifyPluginAsync } from 'fastify';
import { collectDefaultMetrics, Registry } from 'prom-client';
import { dashboard, prometheusMetrics } from 'tokenweir/monitor';
import { requireBearer, requirePassword } from './admin/auth.js';
import type { Parts } from './parts.js';

export const monitoring: FastifyPluginAsync<{ parts: Parts }> = async (app, { parts }) => {
  const { adminKey, limiter, upstream, book, directory } = parts;

  app.get('/health', async () => ({ status: 'ok' }));
  app.get('/ready', async (_request, reply) => {
    const isReady = directory.isCurrent && limiter.status().store.isUp;
    return reply.code(isReady ? 200 : 503).send({ status: isReady ? 'ok' : 'unavailable' });
  });

  const registry = new Registry();
  collectDefaultMetrics({ register: registry });
  prometheusMetrics({ gateway: limiter, upstream: upstream.limiter }, registry);
  app.get('/metrics', { onRequest: requireBearer(adminKey) }, async (_request, reply) =>
    reply.type(registry.contentType).send(await registry.metrics()),
  );

  // The hook has checked the admin key by the time that the dashboard asks.
  const page = dashboard(limiter, { authorize: () => true, ledger: book, upstream });
  app.get('/dashboard', { onRequest: requirePassword(adminKey) }, page);
  app.get('/dashboard/', (_request, reply) => reply.redirect('../dashboard'));
  app.addHook('onClose', async () => page.close());
};
