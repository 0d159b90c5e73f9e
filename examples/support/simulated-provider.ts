import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

interface ChatRequest {
  model: string;
  messages: { content: unknown }[];
  max_tokens?: number;
  stream?: boolean;
  stream_options?: { include_usage?: boolean };
}

export interface SimulatedProvider {
  readonly baseURL: string;
  /** Calls that it answered with 429. */
  refused: number;
  close(): void;
}

const WORDS = 'A weir lets a river through at a steady rate , however hard it rains upstream .'.split(' ');
const MS_PER_TOKEN = 4;

/** An OpenAI-compatible chat endpoint on loopback, with its own token counts and its own quota. */
export async function startSimulatedProvider(tokensPerMinute = 120_000): Promise<SimulatedProvider> {
  let available = tokensPerMinute;
  let refilledAt = Date.now();

  /** Takes `tokens` from the quota, or says how many milliseconds too early it is. */
  function take(tokens: number): number {
    available = Math.min(tokensPerMinute, available + ((Date.now() - refilledAt) * tokensPerMinute) / 60_000);
    refilledAt = Date.now();
    if (tokens > available) return Math.ceil(((tokens - available) * 60_000) / tokensPerMinute);
    available -= tokens;
    return 0;
  }

  async function answer(req: IncomingMessage, res: ServerResponse): Promise<void> {
    const request = (await json(req)) as ChatRequest;
    const text = request.messages.map(({ content }) => JSON.stringify(content)).join(' ');
    const input = text.split(/\s+/).length + 4 * request.messages.length;
    const output = Math.min(request.max_tokens ?? Infinity, 20 + (input % 40));
    const waitMs = take(input + output);
    res.setHeader('x-ratelimit-limit-tokens', tokensPerMinute);
    res.setHeader('x-ratelimit-remaining-tokens', Math.floor(available));
    if (waitMs > 0) {
      provider.refused++;
      res.writeHead(429, { 'content-type': 'application/json', 'retry-after': String(Math.ceil(waitMs / 1000)) });
      res.end(JSON.stringify({ error: { message: 'Rate limit reached', code: 'rate_limit_exceeded' } }));
      return;
    }

    const words = Array.from({ length: output }, (_, index) => `${WORDS[index % WORDS.length]} `);
    const usage = { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
    const envelope = { id: 'chatcmpl-simulated', model: request.model };
    if (!request.stream) {
      await sleep(output * MS_PER_TOKEN);
      const choices = [{ index: 0, message: { role: 'assistant', content: words.join('') }, finish_reason: 'stop' }];
      res.writeHead(200, { 'content-type': 'application/json' });
      res.end(JSON.stringify({ ...envelope, object: 'chat.completion', choices, usage }));
      return;
    }

    const send = (fields: object): boolean =>
      res.write(`data: ${JSON.stringify({ ...envelope, object: 'chat.completion.chunk', ...fields })}\n\n`);
    res.writeHead(200, { 'content-type': 'text/event-stream' });
    for (const content of words) {
      send({ choices: [{ index: 0, delta: { content } }] });
      await sleep(MS_PER_TOKEN);
    }
    if (request.stream_options?.include_usage) send({ choices: [], usage });
    res.end('data: [DONE]\n\n');
  }

  const server = createServer((req, res) => {
    answer(req, res).catch(() => {
      res.writeHead(400, { 'content-type': 'application/json' });
      res.end(JSON.stringify({ error: { message: 'Expected a JSON chat request with messages.' } }));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const provider: SimulatedProvider = {
    baseURL: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    refused: 0,
    close: () => server.close().closeAllConnections(),
  };
  return provider;
}
