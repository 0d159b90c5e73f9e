import { once } from 'node:events';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { chatChunk, chatReply, chatRequest, words } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { serve, until } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

/** A chat with one message counts this many tokens beyond its text. */
const CHAT_OVERHEAD = 7;
const chatOf = (inputTokens, rest) => chatRequest(words(inputTokens - CHAT_OVERHEAD), rest);

test('the example in docs/architecture.md: two calls, and a client that leaves', async () => {
  const rows = [];
  async function note(step) {
    const [tokens, slots] = await app.limiter.remaining({ key: '127.0.0.1' });
    rows.push({ step, charged: tokens.used, held: tokens.held, slots: slots.held });
  }
  const provider = await startProvider(async ({ body }, res) => {
    await note(body.stream ? 'The answer begins' : 'The check begins');
    if (!body.stream) return [200, { ...chatReply(200, 2), model: body.model }];
    res.writeHead(200, { 'content-type': 'text/event-stream' }).write(chatChunk(words(120)));
    return res;
  });
  const { upstream, ask, elapse } = setUpUpstream([provider]);
  const answerCut = new AbortController();
  async function handler({ lease, body }) {
    const fetch = upstream.fetchFor(lease);
    await note('The door admits the request');
    await (await ask(chatOf(200, { model: 'gpt-4.1-nano', max_tokens: 10 }), {}, fetch)).json();
    await note('The check reports');
    const answer = await ask(body, { signal: answerCut.signal }, fetch);
    // The answer outlives the response, until the test cuts it.
    const relayed = Readable.from(answer.body.values({ preventCancel: true })).on('error', () => {});
    return {
      headers: { 'content-type': 'text/event-stream' },
      body: relayed,
    };
  }
  const app = await serve(policyFrameworks[0], { limits: [{ tokens: 10_000, concurrency: 1 }] }, { handler });
  const settled = collect(app.limiter, 'settle');

  const client = app.start(chatOf(1000, { max_tokens: 500, stream: true }));
  await once(await client.head, 'data');
  client.leave();
  await until(() => settled.length === 1);
  await note('The client leaves');
  answerCut.abort();
  await elapse(until(() => settled.length === 2));
  await note('The answer is cut');

  expect(rows).toEqual([
    { step: 'The door admits the request', charged: 1000, held: 500, slots: 1 },
    { step: 'The check begins', charged: 1200, held: 510, slots: 1 },
    { step: 'The check reports', charged: 1202, held: 500, slots: 1 },
    { step: 'The answer begins', charged: 1202, held: 500, slots: 1 },
    { step: 'The client leaves', charged: 1202, held: 500, slots: 1 },
    { step: 'The answer is cut', charged: 1322, held: 0, slots: 0 },
  ]);
  expect(settled.flatMap(({ calls }) => calls)).toMatchObject([
    { model: 'gpt-4.1-nano', source: 'reported', usage: { inputTokens: 200, outputTokens: 2 } },
    { model: 'gpt-4.1', source: 'estimated', usage: { inputTokens: 1000, outputTokens: 120 } },
  ]);
});
