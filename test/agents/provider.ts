import { startProvider } from '../support/upstream.js';
import { anthropicReply, geminiReply, openaiReply } from './replies.js';

/** Made-up prices of the models that the agents pick, in USD per million tokens. Whole numbers keep the bill exact. */
export const PRICES = {
  'gpt-6.3-astra': { input: 7, cacheRead: 2, output: 31 },
  'claude-opus-5-6': { input: 5, cacheRead: 1, cacheWrite: 6, output: 23 },
  'gemini-3.5-flash-lite': { input: 2, cacheRead: 1, output: 3 },
  'gemini-3.1-pro-preview-customtools': { input: 4, cacheRead: 1, output: 13 },
};

const OPENAI_HEADERS = {
  'x-ratelimit-limit-requests': '5000',
  'x-ratelimit-remaining-requests': '4999',
  'x-ratelimit-reset-requests': '12ms',
  'x-ratelimit-limit-tokens': '2000000',
  'x-ratelimit-remaining-tokens': '1980000',
  'x-ratelimit-reset-tokens': '600ms',
};

function anthropicHeaders() {
  const reset = new Date(Date.now() + 1000).toISOString();
  const limits = { requests: 4000, 'input-tokens': 2_000_000, 'output-tokens': 400_000 };
  return Object.fromEntries(
    Object.entries(limits).flatMap(([unit, limit]) => [
      [`anthropic-ratelimit-${unit}-limit`, String(limit)],
      [`anthropic-ratelimit-${unit}-remaining`, String(limit * 0.99)],
      [`anthropic-ratelimit-${unit}-reset`, reset],
    ]),
  );
}

/** Google sends no rate-limit headers. */
const APIS = [
  { path: /\/responses$/, reply: openaiReply, headers: () => OPENAI_HEADERS },
  { path: /\/messages(\?|$)/, reply: anthropicReply, headers: anthropicHeaders },
  { path: /:(streamG|g)enerateContent/, reply: geminiReply, headers: () => ({}) },
];

/** Each call has its own figures, so no estimate and no other call can pass for it. */
function usageOf({ body, number }, price) {
  return {
    input: Math.ceil(JSON.stringify(body).length / 5),
    cacheRead: 1024 * number,
    cacheWrite: price.cacheWrite ? 517 : 0,
    output: 211 + number,
    reasoning: 64,
  };
}

/** A provider for all three agents, until the test ends. It keeps the `calls` that arrived, and its own `bill`. */
export async function startBillingProvider() {
  const bill = { tokens: 0, microUsd: 0 };
  const provider = await startProvider((call) => {
    const api = APIS.find(({ path }) => path.test(call.url));
    const model = call.body.model ?? /\/models\/(.+):/.exec(call.url)?.[1];
    const price = PRICES[model];
    if (!api || !price) return [404, { error: { message: `The stand-in has no ${model} at ${call.url}.` } }];
    const usage = usageOf(call, price);
    for (const [kind, rate] of Object.entries(price)) {
      bill.tokens += usage[kind];
      bill.microUsd += usage[kind] * rate;
    }
    return [200, api.reply({ ...call, model }, usage), api.headers()];
  });
  return { ...provider, bill };
}
