// A gateway that shares one provider account fairly among tenants.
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

// A real gateway takes the tenant from its authentication, not from a header that anyone can set.
gateway.use(
  '/v1',
  rateLimit({
    limiter,
    key: keys.header('x-tenant'),
    fallback: 'ip',
    priority: (req) => (req.get('x-tenant') === 'support' ? 'high' : 'normal'),
  }),
  upstream.proxy(),
);
