// A streaming chat for the AI SDK's useChat, on Hono. chat-error.ts is the browser's side of it.
import { createOpenAI } from '@ai-sdk/openai';
import { serve } from '@hono/node-server';
import { convertToModelMessages, stepCountIs, streamText, tool, type UIMessage } from 'ai';
import { Hono } from 'hono';
import { memoryStore } from 'tokenweir';
import { rateLimit, refusalOf } from 'tokenweir/hono';
import { instrument } from 'tokenweir/upstream';
import { z } from 'zod';
import { announce, host, port, provider } from './support/environment.js';

// Each step of a reply is a model call, which is checked before it leaves and charged when it ends.
instrument();

const model = 'gpt-4.1-mini';
const maxOutputTokens = 500;
const openai = createOpenAI(provider);
const time = tool({ description: 'The time now', inputSchema: z.object({}), execute: () => new Date().toISOString() });

// These limits are for each address. Give a `key` to have them for each user, and another store to survive a restart.
const limit = rateLimit({
  store: memoryStore(),
  limits: [
    { name: 'pace', requests: 60, tokens: 40_000 },
    { name: 'daily', usd: 0.01, per: 'day' },
  ],
  // The server chooses the model and the cap. Knowing them, the limiter can answer 402 before the stream begins.
  estimate: { model, maxOutputTokens },
});
limit.limiter.on('charge', ({ usd, source }) => console.log(`Charged $${usd} (${source})`));

const app = new Hono().post('/api/chat', limit, async (c) => {
  const { messages } = await c.req.json<{ messages: UIMessage[] }>();
  const result = streamText({
    model: openai.chat(model),
    maxOutputTokens,
    messages: await convertToModelMessages(messages),
    tools: { time },
    stopWhen: stepCountIs(5),
    abortSignal: c.get('tokenweir').signal,
    // By default the AI SDK logs a refusal too, with its prompt.
    onError({ error }) {
      if (!refusalOf(error)) console.error(error);
    },
  });
  return result.toUIMessageStreamResponse({
    // By now the status is 200, so a refusal goes in the stream. It has the same shape as the body of a 402.
    onError(error) {
      const refusal = refusalOf(error);
      return refusal ? JSON.stringify({ error: refusal }) : 'An error occurred.';
    },
  });
});

serve({ fetch: app.fetch, hostname: host, port }, announce);
