// Uses each part of the package that is loaded late, and says what came of it.
import { Hono } from 'hono';
import { createLimiter, memoryStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/hono';
import { dashboard } from 'tokenweir/monitor';

const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';
const TEXT = 'A weir holds a river back, and 堰 is its name in Japanese.';

const chat = (model, content) => JSON.stringify({ model, max_tokens: 50, messages: [{ role: 'user', content }] });

function requests() {
  const form = new FormData();
  form.set('model', 'gpt-4.1');
  form.set('prompt', TEXT);
  const image = { type: 'image_url', image_url: { url: `data:image/png;base64,${PIXEL}` } };
  return [
    { body: chat('gpt-4.1', TEXT) },
    { body: chat('gpt-4', TEXT) },
    { body: chat('gpt-4.1', [image]) },
    {
      body: Buffer.from(chat('gpt-4.1', TEXT), 'utf16le'),
      headers: { 'content-type': 'application/json; charset=utf-16le' },
    },
    { body: form },
    { body: chat('gpt-4.1', 'One too many') },
  ];
}

export async function probe(store = memoryStore()) {
  const limiter = createLimiter({
    store,
    limits: [{ name: 'tenant', requests: 5, tokens: 100_000, usd: 5, per: 'month' }],
    maxWait: 0,
  });
  const seen = { statuses: [], tokens: [], usd: [], warnings: [] };
  limiter.on('admit', ({ inputTokens }) => seen.tokens.push(inputTokens));
  limiter.on('settle', ({ usd }) => seen.usd.push(usd));
  limiter.on('warning', ({ code }) => seen.warnings.push(code));
  const page = dashboard(limiter, { authorize: () => true });
  const app = new Hono()
    .get('/dashboard', page)
    .post('*', rateLimit({ limiter, key: 'acme' }), (c) =>
      c.json({ usage: { prompt_tokens: 1000, completion_tokens: 10 } }),
    );

  for (const init of requests()) {
    const response = await app.request('/v1/chat/completions', { method: 'POST', ...init });
    await response.text();
    seen.statuses.push(response.status);
  }
  const html = await (await app.request('/dashboard')).text();
  page.close();
  await limiter.close();
  return { ...seen, hasCharts: html.includes('uplot') };
}
