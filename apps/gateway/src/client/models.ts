import type { FastifyPluginAsync, FastifyRequest } from 'fastify';
import { callOf } from '../limits.js';
import type { Parts } from '../parts.js';
import { type Format, ModelCatalogue } from './model-catalogue.js';

/** Each vendor's client reads a list of its own shape. The gateway does not know when a model came out. */
const LISTS: Record<Format, (names: string[]) => object> = {
  openai: (names) => ({
    object: 'list',
    data: names.map((id) => ({ id, object: 'model', created: 0, owned_by: 'gateway' })),
  }),
  anthropic: (names) => ({
    data: names.map((id) => ({ id, type: 'model', display_name: id, created_at: new Date(0) })),
    has_more: false,
    first_id: names[0] ?? null,
    last_id: names.at(-1) ?? null,
  }),
  google: (names) => ({ models: names.map((name) => ({ name: `models/${name}`, displayName: name })) }),
};

export const modelRoutes: FastifyPluginAsync<{ parts: Parts }> = async (app, { parts }) => {
  const catalogue = new ModelCatalogue(parts.config.upstream, parts.upstream, parts.log);

  async function list({ clientKey }: FastifyRequest, format: Format): Promise<object> {
    const names = await catalogue.namesFor(format);
    return LISTS[format](names.filter((model) => parts.limiter.allows({ ...callOf(clientKey), model })));
  }

  app.get('/v1/models', (request) => list(request, request.headers['anthropic-version'] ? 'anthropic' : 'openai'));
  app.get('/v1beta/models', (request) => list(request, 'google'));
};
