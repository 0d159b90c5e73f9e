import { ResponseReader } from '@tokenweir/llm';
import fc from 'fast-check';
import { readUsage } from 'tokenweir';
import { expect, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, chatUsage, event, words } from '../support/chat.js';
import { scaled } from '../support/soak.js';

const counts = (usage) => usage && [usage.inputTokens, usage.outputTokens];
const stream = chatChunk('a "usage": {"prompt_tokens": 1} 你好\\') + chatEnd(20, 30);
const body = JSON.stringify(chatReply(20, 30, '}{ "usage": \\" 你好\\'));

/** The middleware's reader, since a socket cannot be made to split its bytes at chosen places. */
function readInPieces(text, cuts) {
  const bytes = Buffer.from(text);
  const reader = new ResponseReader();
  const ends = [...cuts.map((cut) => cut % bytes.length).sort((a, b) => a - b), bytes.length];
  for (const [index, end] of ends.entries()) reader.write(bytes.subarray(ends[index - 1] ?? 0, end));
  reader.end();
  return reader;
}

const spellings = [
  ['JSON', body],
  ['pretty JSON after blank lines', `\n\n${JSON.stringify(JSON.parse(body), null, 2)}`],
  ['JSON with a byte order mark', `\ufeff${body}`],
  ['a stream', stream],
  ['a stream with CRLF, comments and a byte order mark', `\ufeff: {keep "alive\n\n${stream}`.replaceAll('\n', '\r\n')],
  ['a stream without spaces or a last blank line', stream.replaceAll('data: ', 'data:').split('\n\ndata:[DONE]')[0]],
];

test.each(spellings)('%s gives the same usage, cut at any byte', (_name, text) => {
  expect(counts(readUsage(text))).toEqual([20, 30]);
  for (let cut = 0; cut < Buffer.byteLength(text); cut++) {
    expect(counts(readInPieces(text, [cut]).usage())).toEqual([20, 30]);
  }
});

test.each(['', 'Not found', '{"usage":null}', '{"usage":{"prompt_tokens":-1}}', chatChunk('Hi'), '[[[', '{"a":"'])(
  'there is no usage in %j',
  (text) => expect(readUsage(text)).toBeUndefined(),
);

test('property: usage is found among large members, and never inside one', () => {
  const decoy = { usage: chatUsage(1, 1) };
  const large = fc.constantFrom('"\\'.repeat(50_000), Array(20_000).fill(0.12345), Array(2000).fill(decoy), decoy, 'x');
  const members = fc.array(large, { maxLength: 3 });
  const named = (values, prefix) => Object.fromEntries(values.map((value, index) => [prefix + index, value]));
  const property = fc.property(members, members, fc.array(fc.nat(), { maxLength: 9 }), (before, after, cuts) => {
    const text = JSON.stringify({ ...named(before, 'a'), usage: chatUsage(20, 30), ...named(after, 'z') });
    expect(counts(readInPieces(text, cuts).usage())).toEqual([20, 30]);
  });
  fc.assert(property, { seed: 1, numRuns: scaled(15, 150) });
});

test('the output of a long stream without usage is estimated from a few of its events', () => {
  const text = Array.from({ length: 20_000 }, (_, index) => chatChunk(words(1 + ((index * index) % 7)))).join('');
  const exact = text.split(' word').length - 1;
  expect(Math.abs(readInPieces(text, []).outputTokens() / exact - 1)).toBeLessThan(0.05);
});

test('the output of a short stream is counted exactly, whatever else changes between its events', () => {
  const texts = ['a', ' "b"', 'assistant', '', '\\', ' 你好', ' a much longer piece of text\n', 'a', '7'];
  const delta = (type, text, index) => event({ type, sequence_number: index, delta: text, obfuscation: `x${index}` });
  const text = texts.map(
    (each, index) => delta('response.output_text.delta', each, index) + delta('response.audio.delta', 'AAAA', index),
  );
  const counted = [];
  readInPieces(text.join(''), []).outputTokens((given) => counted.push(...given));
  expect(counted).toEqual(texts.filter(Boolean));
});

test.each([
  [100, 60],
  [20, 3000],
])('the output of %i events of about %i words is estimated closely', (length, size) => {
  const piece = (index) => ' the'.repeat(size + (index % 7));
  const text = Array.from({ length }, (_, index) => chatChunk(piece(index))).join('');
  const exact = text.split(' the').length - 1;
  expect(Math.abs(readInPieces(text, []).outputTokens() / exact - 1)).toBeLessThan(0.01);
});

test.each([
  ['empty events', chatChunk('').repeat(500)],
  ['one dense event', chatChunk('').repeat(40) + chatChunk(words(100))],
  ['keep-alives', event({ type: 'ping' }).repeat(5000)],
  ['long instructions', event({ type: 'response.created', response: { instructions: words(9000) } })],
])('output that follows %s is estimated by its own events', (_name, opening) => {
  const tokens = readInPieces(opening + chatChunk(' word').repeat(5000), []).outputTokens();
  expect(Math.abs(tokens / 5000 - 1)).toBeLessThan(0.05);
});

test.each([
  ['text/plain', 20_000],
  ['application/octet-stream', 20_000],
  [undefined, 20_000],
  ['audio/mpeg', 0],
  ['application/pdf', 0],
])('a reply of type %s that is no JSON counts as %i tokens', (type, tokens) => {
  const reader = new ResponseReader();
  reader.header = () => type;
  for (let chunk = 0; chunk < 200; chunk++) reader.write(Buffer.from(' word'.repeat(100)));
  expect(Math.abs(reader.outputTokens() - tokens)).toBeLessThanOrEqual(tokens / 1000);
});

const grounded = (modelVersion) => ({
  modelVersion,
  candidates: [{ groundingMetadata: { webSearchQueries: ['a', 'b'] } }],
  usageMetadata: { promptTokenCount: 9 },
});
const searched = (type) => ({ type: 'web_search_call', action: { type } });

test.each([
  [2, { type: 'message', usage: { input_tokens: 9, server_tool_use: { web_search_requests: 2 } } }],
  [2, { usage: { input_tokens: 9 }, tool_usage: { web_search: { num_requests: 2 } } }],
  [1, { usage: { input_tokens: 9 }, output: [searched('search'), searched('open_page')] }],
  [2, { usage: { prompt_tokens: 9, server_tool_use_details: { web_search_requests: 2 } } }],
  [1, grounded('gemini-2.5-flash')],
  [2, grounded('gemini-3-flash-preview')],
])('%i web searches are charged for in %j', (searches, response) => {
  expect(readUsage(JSON.stringify(response)).webSearches).toBe(searches);
});

test('property: the tool calls in an output of any length are charged for, cut anywhere', () => {
  const calls = [
    searched('search'),
    searched('open_page'),
    { results: Array(40).fill({ text: words(1000) }), type: 'file_search_call' },
    { type: 'image_generation_call', result: 'A'.repeat(200_000) },
    { type: 'image_generation_call', status: 'failed' },
    { type: 'mcp_call', output: [searched('search')] },
    { type: 'message', content: [{ text: JSON.stringify(searched('search')) }] },
  ];
  const long = Array(20).fill({ type: 'reasoning', encrypted_content: '"}'.repeat(15_000) });
  const some = fc.array(fc.constantFrom(...calls), { maxLength: 6 });
  const property = fc.property(some, some, fc.array(fc.nat(), { maxLength: 30 }), (before, after, cuts) => {
    const response = (output) => ({ object: 'response', output, usage: { input_tokens: 9, output_tokens: 1 } });
    const whole = response([...before, ...long, ...after]);
    const streamed = readUsage(event({ type: 'response.completed', response: response([...before, ...after]) }));
    expect(readUsage(JSON.stringify(whole))).toEqual(streamed);
    expect(readInPieces(JSON.stringify(whole, null, 2), cuts).usage()).toEqual(streamed);
  });
  fc.assert(property, { seed: 1, numRuns: scaled(4, 30), endOnFailure: true });
});

test('more tool calls than are kept do not hide the usage', () => {
  const output = Array(50_000).fill(searched('search'));
  const usage = readUsage(JSON.stringify({ output, usage: { input_tokens: 9 } }));
  expect([usage.inputTokens, usage.webSearches]).toEqual([9, 10_000]);
});
