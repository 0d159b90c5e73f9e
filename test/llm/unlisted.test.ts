import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { estimate } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { pricer, USUAL } from '../support/pricer.js';

const TURN = { inputTokens: 101_000, cacheReadTokens: 100_000, outputTokens: 500 };

describe('a model that the list lacks', () => {
  test.each([
    ['gpt-6.3-astra', 0.135],
    ['claude-opus-5-6', 0.034],
  ])('a cached turn of %s costs %d, with one warning', (model, usd) => {
    const { charge, warnings } = pricer();
    charge({ model }, TURN);
    expect(charge({ model }, TURN)).toMatchObject({ usd, priceSource: 'similar' });
    expect(warnings).toMatchObject([{ code: 'unpriced_model', message: expect.stringContaining('charged like') }]);
  });

  test.each([
    ['claude-opus-6', 'claude-opus-5-5'],
    ['claude-opus-5-10', 'claude-opus-5-5'],
    ['claude-opus-5-2', 'claude-opus-5'],
    ['claude-haiku-5', 'claude-haiku-4-5'],
    [' Anthropic/Claude-Opus-5.6 ', 'claude-opus-5-5'],
    ['claude-opus-5-6-20270104', 'claude-opus-5-5'],
    ['us.anthropic.claude-opus-5-6', 'us.anthropic.claude-opus-5-5'],
    ['global.anthropic.claude-opus-5-6-v1:0', 'global.anthropic.claude-opus-5-5'],
    ['gpt-5.9-astra', 'gpt-6-astra'],
    ['gpt-6.3-astra-preview', 'gpt-6-astra'],
    ['gpt-7-mini', 'gpt-5.4-mini'],
    ['o5-mini', 'o4-mini'],
    ['gemini-3.9-flash', 'gemini-3.8-flash'],
    ['grok-5', 'grok-4.7'],
    ['deepseek-v5-pro', 'deepseek-v4-pro'],
    ['text-embedding-4-small', 'text-embedding-3-small'],
    ['rerank-4', 'rerank-3'],
    ['ft:gpt-4o-mini:acme::a1b2', 'ft:gpt-4o-mini-2024-07-18:acme::a1b2'],
    ['ft:gpt-4o-2027-01-01:acme::a1b2', 'ft:gpt-4o-2024-08-06:acme::a1b2'],
  ])('%s is priced like %s', (model, relative) => {
    const { charge } = pricer();
    const { usd, provider } = charge({ model: relative });
    expect(charge({ model })).toMatchObject({ usd, provider, priceSource: 'similar' });
  });

  test("has its relative's tiers, and the user's price still comes first", () => {
    const { charge } = pricer({ prices: { 'gpt-6.4-astra': { input: 1, output: 1 } } });
    expect(charge({ model: 'gpt-6.3-astra' }, { ...USUAL, tier: 'flex' }).usd).toBe(0.075);
    expect(charge({ model: 'gpt-6.4-astra' })).toMatchObject({ usd: 0.011, priceSource: 'prices' });
  });

  test('is priced as what served, when a cheaper model was asked for', () => {
    expect(pricer().charge({ model: 'gpt-5-nano' }, { ...TURN, model: 'gpt-6.3-astra' }).usd).toBe(0.135);
  });

  test.each(['acme-7', 'gpt-oss-900b', 'gpt-6-nebula'])(
    '%s has no relative, and pays a tenth for cache reads',
    (model) => {
      expect(pricer().charge({ model }, TURN)).toMatchObject({ usd: 0.405, priceSource: 'fallback' });
    },
  );

  test('does not make a batch of dearer models cheap', () => {
    const requests = ['claude-haiku-9', 'claude-opus-5'].map((model) => ({ params: { model, max_tokens: 1 } }));
    expect(estimate({ requests }, { path: '/v1/messages/batches' }).model).toBe('claude-opus-5');
  });
});

describe('Ollama', () => {
  test.each([
    { model: 'llama3.2', provider: 'ollama' },
    { model: 'gpt-oss:20b', provider: 'Ollama' },
    { model: 'deepseek-chat', provider: 'http://localhost:11434/v1/' },
    { provider: 'ollama' },
  ])('%j is free, with no warning', (call) => {
    const { charge, warnings } = pricer();
    expect({ usd: charge(call).usd, warnings }).toEqual({ usd: 0, warnings: [] });
  });

  test('costs what prices says', () => {
    const { charge } = pricer({ prices: { 'llama3.2': { input: 1, output: 2 } } });
    expect(charge({ model: 'llama3.2', provider: 'ollama' }).usd).toBe(0.012);
  });

  test("in a model's name makes nothing free", () => {
    expect(pricer().charge({ model: 'ollama/gpt-4.1' }).usd).toBe(0.028);
  });
});

test("no cache keeps the whole of a client's text through a slice of it", () => {
  setFlagsFromString('--expose-gc');
  const collectGarbage = runInNewContext('gc');
  const { charge } = pricer();
  const heapAfter = (first, count) => {
    for (let index = first; index < first + count; index++) {
      const whole = `model-${index}-`.padEnd(2e6, 'x');
      const body = { model: whole, messages: [{ role: 'user', content: whole.slice(0, 200) }] };
      for (const path of [`/v1/${index}/chat/completions?${whole}`, '']) estimate(body, { path });
      charge({ model: 'gpt-4.1' }, { ...USUAL, model: whole.slice(0, 50) });
    }
    collectGarbage();
    return process.memoryUsage().heapUsed;
  };
  const before = heapAfter(0, 1);
  expect(heapAfter(1, 20) - before).toBeLessThan(10e6);
});
