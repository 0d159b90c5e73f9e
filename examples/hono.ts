// A streaming chat for the AI SDK's useChat, on Hono. docs/platforms.md says what changes on a serverless platform.
import { createOpenAI } from '@ai-sdk/openai';
import { serve } from '@hono/node-server';
import { convertToModelMessages, streamText, type UIMessage } from 'ai';
import { Hono } from 'hono';
import { rateLimit } from 'tokenweir/hono';
import { announce, host, port, provider } from './support/environment.js';

const model = 'gpt-4.1-mini';
const maxOutputTokens = 500;
const openai = createOpenAI(provider);

// The server chooses the model and the cap, so the limiter has to be told them.
const limit = rateLimit({ limits: [{ requests: 60, tokens: 40_000 }], estimate: { model, maxOutputTokens } });
limit.limiter.on('settle', ({ usd, source }) => console.log(`Charged $${usd} (${source})`));

const app = new Hono().post('/api/chat', limit, async (c) => {
  const { messages } = await c.req.json<{ messages: UIMessage[] }>();
  const lease = c.get('tokenweir');
  const result = streamText({
    model: openai.chat(model),
    maxOutputTokens,
    messages: await convertToModelMessages(messages),
    abortSignal: lease.signal,
    onFinish: (finished) => lease.settle(finished),
  });
  return result.toUIMessageStreamResponse();
});

serve({ fetch: app.fetch, hostname: host, port }, announce);
