// The server side of `gateway.ts`: one gateway in front of the provider.
import { Agent, createServer, request, type Server } from 'node:http';
import type { Store } from 'tokenweir';
import type { Upstream } from 'tokenweir/upstream';
import { ampleLimiter, KEY } from './support/charges.js';
import { serve } from './support/serve.js';

export type Gateway = 'pipe' | 'Express' | 'Fastify' | 'assembled';

async function storeAt(connectionString: string): Promise<Store> {
  const { default: pg } = await import('pg');
  const { postgresStore } = await import('tokenweir/postgres');
  return postgresStore(new pg.Pool({ connectionString }), { prefix: 'bare' });
}

const [gateway, port, databaseUrl] = process.argv.slice(2) as [Gateway, string, string?];
const limiter = ampleLimiter(databaseUrl ? await storeAt(databaseUrl) : undefined);
const options = { limiter, key: (): string => KEY };

async function proxy(): Promise<ReturnType<Upstream['proxy']>> {
  const { createUpstream } = await import('tokenweir/upstream');
  const baseURL = `http://127.0.0.1:${port}/v1`;
  return createUpstream({ targets: [{ name: 'local', baseURL, apiKey: 'simulated' }] }).proxy();
}

const builders: Record<Gateway, () => Promise<Server>> = {
  async pipe() {
    const agent = new Agent({ keepAlive: true });
    return createServer((req, res) => {
      const { method, url: path, headers } = req;
      req.pipe(
        request({ host: '127.0.0.1', port, method, path, headers, agent }, (answer) =>
          answer.pipe(res.writeHead(answer.statusCode!, answer.headers)),
        ),
      );
    });
  },
  async Express() {
    const { default: express } = await import('express');
    const { rateLimit } = await import('tokenweir/express');
    return createServer(express().use('/v1', rateLimit(options), await proxy()));
  },
  async Fastify() {
    const { default: Fastify } = await import('fastify');
    const { default: plugin } = await import('tokenweir/fastify');
    const app = Fastify();
    await app.register(plugin, options);
    await app.all('/v1/*', await proxy()).ready();
    return app.server;
  },
  async assembled() {
    const { default: Fastify } = await import('fastify');
    const { default: httpProxy } = await import('@fastify/http-proxy');
    const { assembled } = await import('./work/assembled.js');
    const app = Fastify();
    app.addHook('preHandler', (request, reply) => assembled(KEY, request.body, reply.header.bind(reply)));
    await app.register(httpProxy, { upstream: `http://127.0.0.1:${port}`, proxyPayloads: false }).ready();
    return app.server;
  },
};

await serve(await builders[gateway](), { meters: () => limiter.remaining({ key: KEY }) });
