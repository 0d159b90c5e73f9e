// Works through many items at low priority, with a progress bar. Ctrl+C stops it and keeps what is done.
import OpenAI from 'openai';
import { createUpstream } from 'tokenweir/upstream';
import { provider, simulated } from './support/environment.js';

const upstream = createUpstream({ targets: [{ name: 'provider', ...provider }] });
const openai = new OpenAI({ baseURL: provider.baseURL, apiKey: 'unused', fetch: upstream.fetch, maxRetries: 0 });

const reviews = Array.from({ length: 60 }, (_, index) => `Review ${index + 1}: the boat arrived on time.`);
const stop = new AbortController();
process.once('SIGINT', () => stop.abort());

const results = await upstream.batch(
  reviews,
  async (review) => {
    const messages = [{ role: 'user' as const, content: `Is this positive or negative? ${review}` }];
    return (await openai.chat.completions.create({ model: 'gpt-4.1-nano', messages, max_tokens: 20 })).choices[0];
  },
  {
    signal: stop.signal,
    onProgress({ done }) {
      const bar = '█'.repeat(Math.round((done / reviews.length) * 30)).padEnd(30, '░');
      process.stdout.write(`\r${bar} ${done}/${reviews.length}`);
    },
  },
);

console.log(`\n${results.filter(({ ok }) => ok).length} of ${results.length} succeeded.`);
simulated?.close();
