import { chatUsage, event } from './chat.js';

/** Dollars for a million tokens, which are microdollars for one. */
export const PRICES = {
  'gpt-4.1': { input: 3, output: 11 },
  'gpt-4.1-mini': { input: 1, output: 5 },
  'gpt-4o': { input: 7, output: 17 },
};

/** What the chat format adds to a prompt of one message. */
export const FRAMING_TOKENS = 7;

export const sleep = (clock, ms) => new Promise((resolve) => clock.setTimer(resolve, ms));

/**
 * A chat provider in memory, which honours caps. `bill` has a line for each call that it served.
 * A request's `user` names its caller, and its `metadata` scripts the reply: `{ name, wants, takesMs, fault }`.
 */
export function simulatedProvider(clock) {
  const bill = [];
  const tried = new Set();
  const failure = (status) => Response.json({ error: { message: 'The call failed.' } }, { status });

  async function* streamOf({ id, model, usage }, request) {
    const chunk = (rest) => Buffer.from(event({ id, model, object: 'chat.completion.chunk', ...rest }));
    yield chunk({ choices: [{ index: 0, delta: { content: 'Hello' } }] });
    await sleep(clock, request.metadata.takesMs);
    yield chunk({ choices: [{ index: 0, delta: {}, finish_reason: 'stop' }] });
    if (request.stream_options?.include_usage) yield chunk({ choices: [], usage });
    yield Buffer.from('data: [DONE]\n\n');
  }

  async function fetch(url, init) {
    const request = await new Request(url, init).json();
    const { user: caller, model, messages, max_tokens: cap } = request;
    const { name, wants, takesMs, fault } = request.metadata;
    const isRetry = tried.has(name);
    tried.add(name);
    await sleep(clock, takesMs);
    if (fault === 'invalid') return failure(400);
    if (fault === 'overloaded once' && !isRetry) return failure(503);

    const input = FRAMING_TOKENS + messages[0].content.match(/\w+/g).length;
    const output = Math.min(wants, cap);
    const microdollars = input * PRICES[model].input + output * PRICES[model].output;
    bill.push({ caller, model, tokens: input + output, microdollars });

    const reply = { id: `chatcmpl-${bill.length}`, model, usage: chatUsage(input, output) };
    if (request.stream) {
      const headers = { 'content-type': 'text/event-stream' };
      return new Response(ReadableStream.from(streamOf(reply, request)), { headers });
    }
    const choices = [{ index: 0, message: { role: 'assistant', content: 'Hello' }, finish_reason: 'stop' }];
    return Response.json({ ...reply, object: 'chat.completion', choices });
  }

  return { fetch, bill };
}
