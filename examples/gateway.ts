// A gateway that shares one provider account fairly among tenants.
import express from 'express';
import { createLimiter, memoryStore } from 'tokenweir';
import { keys, rateLimit } from 'tokenweir/express';
import { createUpstream } from 'tokenweir/upstream';
import { provider } from './support/environment.js';

export const limiter = createLimiter({
  limits: [
    { name: 'tenant', requests: 120, tokens: 30_000, burst: { tokens: 6000 } },
    { name: 'plan', usd: ({ labels }) => (labels.plan === 'free' ? 1 : 20), per: 'month' },
    { name: 'team', by: 'team', usd: 300, per: 'month' },
    { name: 'company', by: 'all', usd: 2000, per: 'month' },
  ],
  store: memoryStore(),
  maxWait: '3s',
});

// No quota is set for the provider, so it is learned from the provider's headers.
export const upstream = createUpstream({ targets: [{ name: 'provider', ...provider }] });

export const gateway = express();

// A real gateway takes these from its authentication, not from headers that anyone can set.
gateway.use(
  '/v1',
  rateLimit({
    limiter,
    key: keys.header('x-tenant'),
    fallback: 'ip',
    labels: (req) => ({ team: req.get('x-team') ?? 'others', plan: req.get('x-plan') ?? 'pro' }),
    priority: (req) => (req.get('x-tenant') === 'support' ? 'high' : 'normal'),
  }),
  upstream.proxy(),
);
