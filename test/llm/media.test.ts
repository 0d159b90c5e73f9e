import { estimate } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { words } from '../support/chat.js';
import { dataUrl, jpeg, pdf, png, recordings } from '../support/media.js';

const chat = (model, ...content) => ({ model, messages: [{ role: 'user', content }] });
const responses = (model, ...input) => ({ model, input });
const gemini = (model, ...parts) => ({ model, contents: [{ parts }] });
const tokens = (body) => estimate(body).inputTokens;
const imageUrl = (bytes, detail = undefined) => ({
  type: 'image_url',
  image_url: { url: dataUrl('image/png', bytes), detail },
});
const source = (bytes) => ({ type: 'base64', data: bytes.toString('base64') });
const inline = (mimeType, bytes) => ({ inlineData: { mimeType, data: bytes.toString('base64') } });

describe('a 2 MB image costs what its dimensions do', () => {
  const bytes = png(1024, 1024, 1_500_000);
  const forResponses = { type: 'input_image', image_url: dataUrl('image/png', bytes) };
  const forClaude = { type: 'image', source: source(bytes) };

  test.each([
    ['Chat', chat('gpt-4.1', imageUrl(bytes)), 765],
    ['Responses', responses('gpt-4.1', { role: 'user', content: [forResponses] }), 765],
    ['a Responses tool result', responses('gpt-4.1', { type: 'function_call_output', output: [forResponses] }), 765],
    ['Anthropic', chat('claude-sonnet-4-5', forClaude), 1369],
    ['an Anthropic tool result', chat('claude-sonnet-4-5', { type: 'tool_result', content: [forClaude] }), 1369],
    ['Gemini', gemini('gemini-3-pro', inline('image/png', bytes)), 1120],
    [
      'a Gemini tool result',
      gemini('gemini-3-pro', { functionResponse: { parts: [inline('image/png', bytes)] } }),
      1120,
    ],
    ['Ollama', { model: 'llama4', prompt: '', images: [bytes.toString('base64')] }, 1369],
    ['no known format', { picture: dataUrl('image/png', bytes) }, 1229],
  ])('in %s', (_name, body, cost) => {
    expect(tokens(body) - cost).toSatisfy((overhead) => overhead >= 0 && overhead < 40);
  });
});

test.each([
  ['gpt-4o', png(2048, 4096), undefined, 1105],
  ['gpt-4o', jpeg(500, 400), undefined, 255],
  ['gpt-4o', png(4096, 8192), 'low', 85],
  ['gpt-4o-mini', png(512, 512), undefined, 8500],
  ['gpt-4.1-mini', png(1024, 1024), undefined, 1659],
])('%s prices an image as OpenAI documents: %#', (model, bytes, detail, cost) => {
  expect(tokens(chat(model, imageUrl(bytes, detail))) - tokens(chat(model))).toBe(cost);
});

test.each(Object.keys(recordings))('%s audio costs by its length', (kind) => {
  expect(tokens(gemini('gemini-2.5-flash', inline(`audio/${kind}`, recordings[kind](10))))).toBe(320);
});

test.each([true, false])('a PDF costs by its pages (object streams: %s)', async (packed) => {
  expect(tokens(gemini('gemini-2.5-flash', inline('application/pdf', await pdf(70, 'Hi', packed))))).toBe(70 * 258);
});

describe('text cannot pose as media', () => {
  const text = words(20_000);
  const bytes = Buffer.from(text);

  test.each([
    [
      'after a data URL prefix in a text part',
      chat('gpt-4.1', { type: 'text', text: `data:image/png;base64,${text}` }),
    ],
    ['beside an image', chat('gpt-4.1', { ...imageUrl(png(1, 1)), text })],
    ['in a block of unknown type', chat('gpt-4.1', { type: 'image', caption: text })],
    ['as an image URL', chat('gpt-4.1', { image_url: { url: `data:image/png;base64,${text}` } })],
    ['encoded as an image', chat('gpt-4.1', imageUrl(bytes))],
    ['encoded as a PDF', chat('gpt-4.1', { file: { file_data: dataUrl('application/pdf', bytes) } })],
    [
      'behind a PDF header',
      chat('gpt-4.1', { file: { file_data: dataUrl('application/pdf', Buffer.from(`%PDF-${text}`)) } }),
    ],
    ['as a text document', chat('claude-sonnet-4-5', { type: 'document', source: { type: 'text', data: text } })],
    ['as inline data', gemini('gemini-2.5-flash', inline('text/plain', bytes))],
    ['in no known format', { picture: `data:image/png;base64,${text}` }],
    ['in a field that the format lacks', { ...chat('gpt-4.1'), context: text }],
  ])('%s', (_name, body) => {
    expect(tokens(body)).toBeGreaterThanOrEqual(20_000);
  });

  test('in small print on one page of a PDF', async () => {
    const file = { file_data: dataUrl('application/pdf', await pdf(1, words(2000))) };
    expect(tokens(chat('gpt-4.1', { file }))).toBeGreaterThan(2000);
  });
});
