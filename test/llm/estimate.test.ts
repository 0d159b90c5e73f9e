import { createRequire } from 'node:module';
import { estimate } from 'tokenweir';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { chatRequest, words } from '../support/chat.js';

const tokens = (body, path = undefined) => estimate(body, { path }).inputTokens;

describe('output caps', () => {
  test.each([
    [{ max_tokens: 1, max_completion_tokens: 10_000, n: 3 }, 30_000],
    [{ max_tokens: -5, max_completion_tokens: 200, n: -1 }, 200],
    [{ max_tokens: 'many', max_completion_tokens: '200', n: 0 }, 200],
    [{ max_tokens: -1 }, undefined],
    [{ max_tokens: null, n: 2 }, 2048],
  ])('%o allows %s', (fields, cap) => {
    expect(estimate(chatRequest('hi', fields)).maxOutputTokens).toBe(cap);
  });
});

test('a chat request costs its text and the overhead that OpenAI documents', () => {
  expect(estimate(chatRequest(words(100)))).toEqual({ model: 'gpt-4.1', inputTokens: 107, maxOutputTokens: 100 });
  expect(tokens(chatRequest([{ type: 'text', text: words(100) }]))).toBe(107);
});

test('special-token text is counted as text', () => {
  expect(tokens({ prompt_text: '<|endoftext|>' })).toBe(7);
});

test('a body in no known format has its strings counted', () => {
  expect(estimate({ question: words(10), context: [{ page: words(20), number: 4 }] })).toEqual({
    model: undefined,
    inputTokens: 30,
    maxOutputTokens: undefined,
  });
  expect(estimate(undefined)).toEqual({ model: undefined, inputTokens: 0, maxOutputTokens: 0 });
});

test.each([
  // No other test repeats these, so the tokenizer's cache of pieces is cold.
  ['one letter', 'f', 125_000],
  ['unbroken Chinese', '的一是了我不人在他有', 900_000],
])('1 MB of %s is counted without blocking', (_name, unit, about) => {
  // The tokenizer's time grows with the square of a piece's length, so both are bounded: each piece, and their sum.
  tokens(chatRequest());
  const { Tiktoken } = createRequire(import.meta.url)('tiktoken/lite/init');
  const encode = vi.spyOn(Tiktoken.prototype, 'encode_ordinary');
  onTestFinished(() => encode.mockRestore());
  const ratio = tokens(chatRequest(unit.repeat(1_000_000 / unit.length))) / about;
  const lengths = encode.mock.calls.map(([piece]) => piece.length);
  expect(Math.max(...lengths)).toSatisfy((longest) => longest > 0 && longest <= 128);
  expect(lengths.reduce((sum, length) => sum + length)).toBeLessThan(10_000);
  expect(Math.abs(Math.log2(ratio))).toBeLessThan(0.5);
});

test('a body with cycles and buffers, as upload parsers leave, has its strings counted', () => {
  const body = { note: words(5), file: Buffer.alloc(1_000_000) };
  expect(tokens(Object.assign(body, { fields: [body, body] }))).toBe(5);
});

test('base64 that is labelled an image, and is not text, costs an image', () => {
  const image = { type: 'image_url', image_url: { url: `data:image/png;base64,${'QUJD'.repeat(500_000)}` } };
  expect(tokens(chatRequest([image]))).toBeLessThan(2000);
});

test.each(['#/messages/count_tokens', '#/deployments/x/chat/completions', '?to=/v1/files'])(
  '%s after a path changes nothing',
  (rest) => {
    const body = { model: 'gpt-4.1', messages: [{ role: 'user', content: 'hi' }] };
    expect(estimate(body, { path: `/v1/chat/completions${rest}` })).toMatchObject({ model: 'gpt-4.1', inputTokens: 8 });
  },
);
