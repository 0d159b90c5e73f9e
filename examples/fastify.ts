// An API with its own request and response shapes on Fastify, so the handler reports the usage.
import Fastify from 'fastify';
import OpenAI from 'openai';
import tokenweir from 'tokenweir/fastify';
import { announce, host, port, provider } from './support/environment.js';

const openai = new OpenAI(provider);
const fastify = Fastify();

await fastify.register(tokenweir, { limits: [{ requests: 60, tokens: 40_000 }] });

fastify.get('/health', { config: { tokenweir: false } }, async () => 'ok');

fastify.post<{ Body: { question: string } }>('/ask', async (request) => {
  const { choices, usage } = await openai.chat.completions.create(
    { model: 'gpt-4.1-mini', messages: [{ role: 'user', content: request.body.question }] },
    { signal: request.tokenweir.signal },
  );
  if (usage) request.tokenweir.settle({ inputTokens: usage.prompt_tokens, outputTokens: usage.completion_tokens });
  return { answer: choices[0]?.message.content };
});

await fastify.listen({ port, host });
announce(fastify.server.address());
