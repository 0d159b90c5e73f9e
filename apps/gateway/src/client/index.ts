import type { FastifyPluginAsync } from 'fastify';
import { rateLimit } from 'tokenweir/fastify';
import type { Parts } from '../parts.js';
import { authenticate } from './auth.js';
import { modelRoutes } from './models.js';
import { usageRoute } from './usage.js';

/** Everything that takes an issued key. */
export const clientApi: FastifyPluginAsync<{ parts: Parts }> = async (app, { parts }) => {
  const { directory, limiter, upstream, config } = parts;
  app.decorateRequest('clientKey');
  app.addHook('onRequest', authenticate(directory));
  await app.register(modelRoutes, { parts });
  await app.register(usageRoute, { parts });

  // The limiter reads bodies itself, within its own bounds on memory, and the proxy sends their bytes on.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _body, done) => done(null));
  const limit = rateLimit({
    limiter,
    key: ({ clientKey }) => clientKey.id,
    labels: ({ clientKey }) => ({ team: clientKey.team }),
    priority: ({ clientKey }) => clientKey.priority ?? directory.teams.get(clientKey.team)?.priority ?? 'normal',
    usdHeaders: true,
    watch: false,
  });
  app.all('/*', { preHandler: limit }, upstream.proxy(config.proxy));
};
