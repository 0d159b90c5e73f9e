import { estimate } from 'tokenweir';
import { expect, test } from 'vitest';
import { chatReply, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { serve } from '../support/serve.js';

const chat = (model, content, rest = {}) => ({ model, messages: [{ role: 'user', content }], max_tokens: 10, ...rest });

/** Gives a function that makes a call which reports that much input, and resolves to what was estimated for it. */
async function estimator(limit = 1e9) {
  const handler = ({ headers }) => ({ body: chatReply(Number(headers.reports), 1) });
  const app = await serve(
    frameworks[1],
    { limits: [{ tokens: limit }], key: ({ headers }) => headers.tenant },
    { handler },
  );
  const admitted = collect(app.limiter, 'admit');
  return async (tenant, model, size, reports) => {
    const { status } = await app.post(chat(model, words(size - 7)), { headers: { tenant, reports } });
    await app.idle();
    await app.clock.advance('1h');
    return status === 200 ? admitted.at(-1).inputTokens : status;
  };
}

test('a small prompt teaches the text that a server adds, and a large one its ratio', async () => {
  const ask = await estimator();
  expect(await ask('a', 'kimi', 20, 320)).toBe(20);
  expect([await ask('a', 'kimi', 50, 350), await ask('a', 'kimi', 3000, 4500)]).toEqual([350, 3300]);
  expect([await ask('a', 'kimi', 10_000, 15_000), await ask('a', 'phi-4', 50, 50)]).toEqual([15_000, 50]);
});

test("one key cannot move another's estimates, but three can teach a new one", async () => {
  const ask = await estimator();
  for (let round = 0; round < 9; round++) await ask('odd', 'kimi', 1000, 1);
  expect(await ask('a', 'kimi', 1000, 1400)).toBe(1000);
  expect(await ask('b', 'kimi', 1000, 1400)).toBe(1000);
  expect(await ask('new', 'kimi', 1000, 1400)).toBe(1400);
});

test('a correction is bounded, and never makes a call too large', async () => {
  const ask = await estimator(2000);
  await ask('low', 'kimi', 1000, 1);
  await ask('high', 'kimi', 1000, 100_000);
  expect([await ask('low', 'kimi', 1000, 1), await ask('high', 'kimi', 1000, 1)]).toEqual([500, 4500]);
});

test('a well-known model is corrected only after five calls that were all far off', async () => {
  const ask = await estimator();
  const estimates = [];
  for (let round = 0; round < 6; round++) estimates.push(await ask('a', 'gpt-4.1', 1000, 2000));
  expect(estimates).toEqual([1000, 1000, 1000, 1000, 1000, 2000]);
});

// The counts are those of each model's own tokenizer.
test.each([
  ['qwen2.5-72b-instruct', '1234567890'.repeat(100), 1000],
  ['gemma-3-27b-it', '1234567890'.repeat(100), 1000],
  ['qwen2.5-72b-instruct', 'आज मौसम बहुत अच्छा है और बच्चे बाहर खेल रहे हैं। '.repeat(20), 980],
])('%s is close on digits and Hindi', (model, text, tokens) => {
  expect(Math.abs(estimate(chat(model, text)).inputTokens / tokens - 1)).toBeLessThan(0.15);
});

test.each([
  ['claude-sonnet-4-5', 'next', 0],
  ['claude-sonnet-4-5', [{ type: 'tool_result', content: 'a' }], 1070],
  ['claude-opus-4-6', 'next', 1070],
])('%s, before the message %j, counts earlier thinking as %i tokens', (model, content, tokens) => {
  const count = (thinking) => {
    const answer = {
      role: 'assistant',
      content: [
        { type: 'thinking', thinking },
        { type: 'text', text: 'a' },
      ],
    };
    const messages = [{ role: 'user', content: 'hi' }, answer, { role: 'user', content }];
    return estimate({ model, max_tokens: 9, messages }, { path: '/v1/messages' }).inputTokens;
  };
  expect(count(words(1000)) - count('')).toBe(tokens);
});
