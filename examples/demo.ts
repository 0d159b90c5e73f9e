// `npm start`: runs the gateway, sends it some traffic, and leaves it up.
import { once } from 'node:events';
import OpenAI from 'openai';
import { gateway, limiter } from './gateway.js';
import { announce, host, port, simulated } from './support/environment.js';

const server = gateway.listen(port, host);
await once(server, 'listening');
const url = announce(server.address());

const totals: Record<string, { served: number; queued: number; refused: number; tokens: number }> = {};
const totalsOf = (key: string): (typeof totals)[string] =>
  (totals[key] ??= { served: 0, queued: 0, refused: 0, tokens: 0 });

limiter.on('admit', ({ key, waitedMs }) => {
  totalsOf(key).served++;
  if (waitedMs > 0) totalsOf(key).queued++;
});
limiter.on('refuse', ({ key }) => totalsOf(key).refused++);
limiter.on('settle', ({ key, usage }) => {
  totalsOf(key).tokens += usage.inputTokens + usage.outputTokens;
});

async function ask(tenant: string, words: number): Promise<void> {
  const defaultHeaders = { 'x-tenant': tenant };
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0, defaultHeaders });
  try {
    const stream = await client.chat.completions.create({
      model: 'gpt-4.1-mini',
      messages: [{ role: 'user', content: 'word '.repeat(words) }],
      max_tokens: 100,
      stream: true,
      stream_options: { include_usage: true },
    });
    for await (const _chunk of stream);
  } catch (error) {
    if (!(error instanceof OpenAI.APIError)) throw error;
  }
}

// A real provider would bill for it.
if (simulated) {
  console.log('\nA noisy tenant sends 30 long prompts at once, and a quiet one sends 3 short ones:');
  await Promise.all([
    ...Array.from({ length: 30 }, () => ask('noisy', 400)),
    ...Array.from({ length: 3 }, () => ask('quiet', 20)),
  ]);
  console.table(totals);
  console.log(`The simulated provider refused ${simulated.refused} calls.`);

  // Ten minutes more of it, for the dashboard.
  const tenants = [
    ['noisy', 400, 250],
    ['quiet', 20, 1500],
    ['support', 120, 2000],
  ] as const;
  for (const [tenant, words, everyMs] of tenants) {
    const timer = setInterval(() => ask(tenant, Math.ceil(words * (0.5 + Math.random()))), everyMs);
    setTimeout(() => clearInterval(timer), 600_000);
  }
}

const body = { model: 'gpt-4.1-mini', messages: [{ role: 'user', content: 'Hello' }] };
console.log(`
Watch it: ${url}/dashboard

Try it:
  curl -i ${url}/v1/chat/completions -H 'content-type: application/json' -d '${JSON.stringify(body)}'

Press Ctrl+C to stop.`);
