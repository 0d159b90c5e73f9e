// A gateway that shares one provider account fairly among tenants.
import { pipeline } from 'node:stream/promises';
import express from 'express';
import { createLimiter } from 'tokenweir';
import { keys, rateLimit } from 'tokenweir/express';
import { provider } from './support/environment.js';

export const limiter = createLimiter({
  limits: [
    { name: 'tenant', requests: 120, tokens: 30_000, burst: { tokens: 6000 } },
    { name: 'provider', by: 'all', tokens: 120_000 },
  ],
  maxWait: '3s',
});

export const gateway = express();

gateway.use(express.json({ limit: '10mb' }));
// A real gateway takes the tenant from its authentication, not from a header that anyone can set.
gateway.use('/v1', rateLimit({ limiter, key: keys.header('x-tenant'), fallback: 'ip' }));

gateway.post('/v1/*path', async (req, res) => {
  const answer = await fetch(provider.baseURL + req.url.slice('/v1'.length), {
    method: 'POST',
    headers: { authorization: `Bearer ${provider.apiKey}`, 'content-type': 'application/json' },
    body: JSON.stringify(req.body),
    signal: req.tokenweir.signal,
  });
  res.status(answer.status).type(answer.headers.get('content-type') ?? 'json');
  await pipeline(answer.body ?? [], res);
});
