import swagger from '@fastify/swagger';
import type { FastifyPluginAsync } from 'fastify';
import { jsonSchemaTransform, serializerCompiler, validatorCompiler } from 'fastify-type-provider-zod';
import { RequestError } from '../errors.js';
import type { Parts } from '../parts.js';
import { requireBearer } from './auth.js';
import { keyRoutes } from './keys.js';
import { reportRoutes } from './reports.js';
import { failure } from './schemas.js';
import { teamRoutes } from './teams.js';

export const adminApi: FastifyPluginAsync<{ parts: Parts }> = async (app, { parts }) => {
  app.setValidatorCompiler(validatorCompiler);
  app.setSerializerCompiler(serializerCompiler);
  app.addHook('onRequest', requireBearer(parts.adminKey));
  // An admin sees what it has just changed through another process.
  app.addHook('preHandler', () => parts.directory.refresh());

  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'The admin API of tokenweir-gateway', version: '1' },
      components: { securitySchemes: { adminKey: { type: 'http', scheme: 'bearer' } } },
      security: [{ adminKey: [] }],
    },
    transform: ({ schema, ...route }) => {
      const response = { ...(schema?.response as object), '4xx': failure };
      return jsonSchemaTransform({ ...route, schema: { ...schema, response } });
    },
  });
  app.get('/openapi.json', { schema: { hide: true } }, async () => app.swagger());
  app.all('/*', { schema: { hide: true } }, async () => {
    throw new RequestError(404, 'not_found', 'The admin API has no such route. See /admin/openapi.json.');
  });
  for (const routes of [keyRoutes, teamRoutes, reportRoutes]) await app.register(routes, { parts });
};
