// A streaming server for Bun or Deno.
import { rateLimit } from 'tokenweir/fetch';

const limit = rateLimit({ key: 'acme', limits: [{ requests: 1, tokens: 1000 }], maxWait: 0 });
limit.limiter.on('settle', ({ usage }) => console.log(`settled ${usage.inputTokens + usage.outputTokens}`));

const EVENTS = [{ choices: [{ delta: { content: 'Hi' } }] }, { usage: { prompt_tokens: 20, completion_tokens: 30 } }];

const fetch = limit.wrap(() => {
  const events = [...EVENTS];
  async function pull(controller) {
    await new Promise((resolve) => setTimeout(resolve, 20));
    if (events.length === 0) controller.close();
    else controller.enqueue(new TextEncoder().encode(`data: ${JSON.stringify(events.shift())}\n\n`));
  }
  return new Response(new ReadableStream({ pull }), { headers: { 'content-type': 'text/event-stream' } });
});

const options = { hostname: '127.0.0.1', port: 0 };
const { port } = globalThis.Bun?.serve({ ...options, fetch }) ?? globalThis.Deno.serve(options, fetch).addr;
console.log(`port ${port}.`);
