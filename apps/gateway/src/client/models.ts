import type { FastifyPluginAsync, FastifyRequest } from 'fastify';
import { RequestError } from '../errors.js';
import { callOf } from '../limits.js';
import type { Parts } from '../parts.js';
import { type Format, ModelCatalogue } from './model-catalogue.js';

/** Each vendor's client reads shapes of its own. The gateway does not know when a model came out. */
const SHAPES: Record<Format, { model(name: string): object; list(models: object[], names: string[]): object }> = {
  openai: {
    model: (id) => ({ id, object: 'model', created: 0, owned_by: 'gateway' }),
    list: (data) => ({ object: 'list', data }),
  },
  anthropic: {
    model: (id) => ({ id, type: 'model', display_name: id, created_at: new Date(0) }),
    list: (data, names) => ({ data, has_more: false, first_id: names[0] ?? null, last_id: names.at(-1) ?? null }),
  },
  google: {
    model: (name) => ({ name: `models/${name}`, displayName: name }),
    list: (models) => ({ models }),
  },
};

function formatOf({ url, headers }: FastifyRequest): Format {
  if (url.startsWith('/v1beta/')) return 'google';
  return headers['anthropic-version'] ? 'anthropic' : 'openai';
}

export const modelRoutes: FastifyPluginAsync<{ parts: Parts }> = async (app, { parts }) => {
  const catalogue = new ModelCatalogue(parts.config.upstream, parts.upstream, parts.log);

  async function namesFor(request: FastifyRequest): Promise<string[]> {
    const names = await catalogue.namesFor(formatOf(request));
    return names.filter((model) => parts.limiter.allows({ ...callOf(request.clientKey), model }));
  }

  for (const path of ['/v1/models', '/v1beta/models']) {
    app.get(path, async (request) => {
      const { model, list } = SHAPES[formatOf(request)];
      const names = await namesFor(request);
      return list(names.map(model), names);
    });
    app.get<{ Params: { name: string } }>(`${path}/:name`, async (request) => {
      const { name } = request.params;
      if ((await namesFor(request)).includes(name)) return SHAPES[formatOf(request)].model(name);
      throw new RequestError(404, 'model_not_found', 'This key has no model of that name.');
    });
  }
};
