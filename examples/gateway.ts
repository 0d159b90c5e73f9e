// A gateway that shares one provider account fairly among tenants.
import { pipeline } from 'node:stream/promises';
import express from 'express';
import { createLimiter, memoryStore } from 'tokenweir';
import { keys, rateLimit } from 'tokenweir/express';
import { dashboard } from 'tokenweir/monitor';
import { createUpstream } from 'tokenweir/upstream';
import { provider } from './support/environment.js';

export const limiter = createLimiter({
  limits: [
    { name: 'tenant', requests: 120, tokens: 30_000, burst: { tokens: 6000 } },
    { name: 'budget', usd: 5, per: 'day' },
  ],
  store: memoryStore(),
  maxWait: '3s',
});

// No quota is set for the provider, so it is learned from the provider's headers.
export const upstream = createUpstream({ targets: [{ name: 'provider', ...provider }] });

export const gateway = express();

// The demo listens only on loopback, and this keeps out pages that rebind a name to it. Use your own login here.
const isLocal = (req: express.Request): boolean => ['127.0.0.1', 'localhost'].includes(req.hostname);
gateway.get('/dashboard', dashboard(limiter, { authorize: isLocal }));

gateway.use(express.json({ limit: '10mb' }));
// A real gateway takes the tenant from its authentication, not from a header that anyone can set.
gateway.use(
  '/v1',
  rateLimit({
    limiter,
    key: keys.header('x-tenant'),
    fallback: 'ip',
    priority: (req) => (req.get('x-tenant') === 'support' ? 'high' : 'normal'),
  }),
);

gateway.post(['/v1/chat/completions', '/v1/responses', '/v1/embeddings'], async (req, res) => {
  const answer = await upstream.fetchFor(req.tokenweir)(provider.baseURL + req.url.slice('/v1'.length), {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(req.body),
    signal: req.tokenweir.signal,
  });
  res.status(answer.status).type(answer.headers.get('content-type') ?? 'json');
  for (const [name, value] of answer.headers) if (/retry/.test(name)) res.set(name, value);
  await pipeline(answer.body ?? [], res);
});
