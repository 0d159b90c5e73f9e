import { Redis } from 'ioredis';
import { keys, rateLimit } from 'tokenweir/fetch';
import { redisStore } from 'tokenweir/redis';

const { REDIS_URL = 'redis://127.0.0.1:6379', PREFIX = 'example', API_KEYS = '' } = process.env;
const { PROVIDER_BASE_URL = 'https://api.openai.com/v1', PROVIDER_API_KEY } = process.env;

const limit = rateLimit({
  key: keys.apiKey(),
  // Each instance of a serverless function has its own memory, so the meters have to be in Redis.
  store: redisStore(new Redis(REDIS_URL), { prefix: PREFIX }),
  limits: [
    { name: 'tenant', requests: 60, tokens: 40_000 },
    { name: 'spend', usd: 0.1, per: 'day' },
  ],
  // Waiting is billed as execution time.
  maxWait: '2s',
});

const forward = limit.wrap(async (request, lease) => {
  const reply = await fetch(`${PROVIDER_BASE_URL}/chat/completions`, {
    method: 'POST',
    headers: { authorization: `Bearer ${PROVIDER_API_KEY}`, 'content-type': 'application/json' },
    body: await request.text(),
    signal: lease.signal,
  });
  const headers = { 'content-type': reply.headers.get('content-type') ?? 'application/json' };
  return new Response(reply.body, { status: reply.status, headers });
});

/** Authentication comes first, or a client could get fresh limits with each new key. */
export async function POST(request: Request): Promise<Response> {
  const isKnown = API_KEYS.split(',').some((key) => key && request.headers.get('authorization') === `Bearer ${key}`);
  return isKnown ? forward(request) : Response.json({ error: { message: 'Unknown API key.' } }, { status: 401 });
}
