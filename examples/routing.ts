// Sends each task to the cheapest model that suits it, and compares the cost with one model for everything.
import OpenAI from 'openai';
import { createUpstream } from 'tokenweir/upstream';
import { provider, simulated } from './support/environment.js';

const jobs = [
  ...Array(6).fill({ task: 'classify', prompt: 'Is this message spam? "You have won a cruise."' }),
  ...Array(3).fill({ task: 'summarise', prompt: `Summarise this: ${'The river rose overnight. '.repeat(100)}` }),
  { task: 'reason', prompt: 'Plan the repair of a weir in a river that cannot be diverted.' },
];

async function costOf(routes: Record<string, string[]>): Promise<number> {
  const upstream = createUpstream({ targets: [{ name: 'provider', ...provider }], routes });
  const openai = new OpenAI({ baseURL: provider.baseURL, apiKey: 'unused', fetch: upstream.fetch, maxRetries: 0 });
  let total = 0;
  upstream.limiter.on('settle', ({ usd }) => {
    total += usd;
  });
  await Promise.all(
    jobs.map(({ task, prompt }) =>
      openai.chat.completions.create({ model: task, messages: [{ role: 'user', content: prompt }], max_tokens: 200 }),
    ),
  );
  return total;
}

const single = await costOf({ classify: ['gpt-4.1'], summarise: ['gpt-4.1'], reason: ['gpt-4.1'] });
const routed = await costOf({
  classify: ['gpt-4.1-nano', 'gpt-4.1-mini'],
  summarise: ['gpt-4.1-mini', 'gpt-4.1'],
  reason: ['gpt-4.1'],
});

console.log(`One model for everything: $${single.toFixed(5)}`);
console.log(`Routed by task:           $${routed.toFixed(5)} (${Math.round((1 - routed / single) * 100)}% less)`);
simulated?.close();
