import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { setUp } from '../support/limiter.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const messages = [{ role: 'user', content: 'hi' }];
const LONG_REPLY = 60_000;

/** Sends one call on a budget to a provider that writes up to its cap. Gives what the provider got, and what was spent. */
async function send(path, body, { usd = 0.5, target = {}, ...options } = {}) {
  const provider = await startProvider(({ body }) => {
    const cap = body.max_output_tokens ?? body.max_completion_tokens ?? body.max_tokens ?? Infinity;
    return [200, { usage: { input_tokens: 1, output_tokens: Math.min(cap, LONG_REPLY) } }];
  });
  const { upstream, clock } = setUpUpstream([provider], { target });
  const { limiter, left } = setUp([{ usd, per: 'month' }], { clock, store: memoryStore(), ...options });
  const status = await limiter.run({ maxOutputTokens: 0 }, async (lease) => {
    const response = await upstream.fetchFor(lease)(`${provider.url}/v1${path}`, {
      method: 'POST',
      body: JSON.stringify(body),
    });
    await response.text();
    return response.status;
  });
  return { status, sent: provider.calls[0]?.body, spent: usd - (await left())[0] };
}

describe('a call with no cap', () => {
  test.each([
    ['gpt-6-astra', 'max_completion_tokens'],
    ['gpt-6.3-astra', 'max_completion_tokens'],
    ['gpt-5.6-sol', 'max_completion_tokens'],
    ['claude-opus-5-6', 'max_tokens'],
    ['gemini-4-argon', 'max_tokens'],
    ['qwen-nebula', 'max_tokens'],
    ['my-deployment', 'max_completion_tokens'],
  ])('to %s gets %s, and stays within its budget', async (model, field) => {
    const { sent, spent } = await send('/chat/completions', { model, messages });
    expect(sent).toEqual({ model, messages, [field]: expect.any(Number) });
    expect(spent).toBeGreaterThan(0.05);
    expect(spent).toBeLessThan(0.5);
  });

  test('to a new model may keep a long reply', async () => {
    const { sent } = await send('/responses', { model: 'gpt-6.3-astra', input: 'hi' }, { usd: 20 });
    expect(sent.max_output_tokens).toBeCloseTo(100_000, -2);
  });

  test('to a model of unknown limits gets a modest cap, and only if its budget could be passed', async () => {
    const prices = { mine: { input: 1, output: 10 } };
    const capAt = async (usd) =>
      (await send('/responses', { model: 'mine', input: 'hi' }, { usd, prices })).sent.max_output_tokens;
    expect({ tight: await capAt(3), ample: await capAt(5) }).toEqual({ tight: 8192, ample: undefined });
  });

  test('to /responses/compact gets none, as it has no such field', async () => {
    const body = { model: 'gpt-5', input: 'hi' };
    expect((await send('/responses/compact', body)).sent).toEqual(body);
  });

  test('on an Ollama target gets none, and is free', async () => {
    const body = { model: 'llama3.2', messages };
    const result = await send('/chat/completions', body, { target: { provider: 'ollama' } });
    expect(result).toEqual({ status: 200, sent: body, spent: 0 });
  });
});

test.each([64_000, 100])("the caps of Claude's fallbacks are lowered, beside one of %d", async (max_tokens) => {
  const fallbacks = [
    { model: 'claude-opus-5', max_tokens: 64_000, thinking: { type: 'enabled', budget_tokens: 32_000 } },
    { model: 'claude-opus-4-8', max_tokens: 500 },
    { model: 'claude-opus-4-7' },
  ];
  const { sent } = await send('/messages', { model: 'claude-fable-5', max_tokens, messages, fallbacks });
  expect(sent).toMatchObject({ max_tokens: Math.min(max_tokens, 8192) });
  expect(sent.fallbacks).toEqual([
    { model: 'claude-opus-5', max_tokens: 8192, thinking: { type: 'enabled', budget_tokens: 6144 } },
    ...fallbacks.slice(1),
  ]);
});

test('a call that asks for a dearer option is held at its price', async () => {
  const capWith = async (options) =>
    (await send('/responses', { model: 'gpt-6-astra', input: 'word '.repeat(5000), ...options })).sent
      .max_output_tokens;
  expect(await capWith({})).toBe(8192);
  expect(await capWith({ service_tier: 'ultrafast' })).toBeCloseTo(665, -1);
  expect(await capWith({ prompt_cache_options: { ttl: '12h' } })).toBeCloseTo(7497, -1);
});
