// `npm start`: runs the gateway, sends it some traffic, and leaves it up.
import { once } from 'node:events';
import { PGlite } from '@electric-sql/pglite';
import type { Request } from 'express';
import OpenAI from 'openai';
import { ledger } from 'tokenweir/ledger';
import { dashboard } from 'tokenweir/monitor';
import { gateway, limiter, upstream } from './gateway.js';
import { announce, host, port, simulated } from './support/environment.js';
import { anyTenant, seedHistory, type Tenant } from './support/tenants.js';

const db = await PGlite.create();
if (simulated) await seedHistory(limiter, db);

// The demo listens only on loopback, and this keeps out pages that rebind a name to it. Use your own login here.
const isLocal = (req: Request): boolean => ['127.0.0.1', 'localhost'].includes(req.hostname);
gateway.get('/dashboard', dashboard(limiter, { authorize: isLocal, ledger: ledger(limiter, { db }), upstream }));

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

async function ask(tenant: string, words: number, labels?: Tenant['labels']): Promise<void> {
  const defaultHeaders = { 'x-tenant': tenant, 'x-team': labels?.team, 'x-plan': labels?.plan };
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
  const others = setInterval(() => {
    const { key, labels } = anyTenant();
    ask(key, Math.ceil(60 * Math.random()), labels);
  }, 150);
  setTimeout(() => clearInterval(others), 600_000);
}

const body = { model: 'gpt-4.1-mini', messages: [{ role: 'user', content: 'Hello' }] };
console.log(`
Watch it: ${url}/dashboard

Try it:
  curl -i ${url}/v1/chat/completions -H 'content-type: application/json' -d '${JSON.stringify(body)}'

Press Ctrl+C to stop.`);
