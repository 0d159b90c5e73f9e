import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { estimate, readUsage } from 'tokenweir';
import { expect, test } from 'vitest';
import { event } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { jpeg, png, recordings } from '../support/media.js';
import { root } from '../support/processes.js';
import { serve } from '../support/serve.js';
import { scaled } from '../support/soak.js';

const NAMES =
  `model messages content text type role input prompt contents parts tools function parameters properties items
  name arguments tool_calls source data image_url url file file_data inlineData mimeType input_audio system instructions output
  max_tokens n best_of generationConfig maxOutputTokens candidateCount options num_predict images context response_format
  json_schema schema usage usageMetadata prompt_tokens completion_tokens total_tokens input_tokens output_tokens iterations
  cache_read_input_tokens promptTokenCount message response delta choices eval_count toString __proto__`.split(/\s+/);

const FILES = [
  png(9, 9),
  jpeg(9, 9),
  Buffer.from('%PDF-1.7 <</Filter>> stream\nx'),
  ...Object.values(recordings).map((make) => make(1)),
];
const damagedFile = fc
  .tuple(fc.constantFrom(...FILES), fc.nat(200), fc.uint8Array({ maxLength: 40 }))
  .map(([file, length, tail]) => Buffer.concat([file.subarray(0, length), tail]).toString('base64'));

/** JSON that is made of the formats' own words, in all the wrong places. */
const { object } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 5 },
    fc.oneof(
      fc.constantFrom(
        null,
        true,
        -1,
        0,
        0.5,
        7,
        1e308,
        '12',
        'message',
        'message_start',
        'response.completed',
        'gpt-4.1',
        'claude-x',
      ),
      fc.string({ unit: 'binary' }),
      damagedFile,
      damagedFile.map((data) => `data:image/png;base64,${data}`),
    ),
    fc.array(tie('value'), { maxLength: 3 }),
    tie('object'),
  ),
  object: fc.dictionary(fc.constantFrom(...NAMES), tie('value'), { minKeys: 1, maxKeys: 8 }),
}));

const isCount = (value) => Number.isSafeInteger(value) && value >= 0;
const PATHS = [
  '',
  '/chat/completions',
  '/responses',
  '/embeddings',
  '/completions',
  '/messages',
  '/models/m:generateContent',
  '/api/generate',
  '/%',
];

test('fuzz: an estimate is always whole and never negative', () => {
  const property = fc.property(object, (given) => {
    const body = JSON.parse(JSON.stringify(given));
    for (const path of PATHS) {
      const { inputTokens, maxOutputTokens = 0 } = estimate(body, { path });
      expect([inputTokens, maxOutputTokens].every(isCount)).toBe(true);
    }
  });
  fc.assert(property, { seed: 1, numRuns: scaled(200, 3000) });
});

test('fuzz: usage is always whole and never negative, however the response is cut or mangled', () => {
  const property = fc.property(
    fc.array(fc.tuple(object, object), { maxLength: 3 }),
    fc.nat(),
    fc.string({ unit: 'binary' }),
    (pairs, cut, junk) => {
      const documents = pairs.map(([rest, usage]) => ({ ...rest, usage, usageMetadata: usage }));
      for (const text of [documents.map(event).join(''), JSON.stringify(documents)]) {
        const at = cut % (text.length + 1);
        for (const mangled of [text, text.slice(0, at), text.slice(0, at) + junk + text.slice(at)]) {
          const { model, ...counts } = readUsage(mangled) ?? {};
          expect(Object.values(counts).every(isCount)).toBe(true);
        }
      }
    },
  );
  fc.assert(property, { seed: 1, numRuns: scaled(150, 2000) });
});

test.each([
  ['content', (inner) => `{"content":[${inner}]}`, '{"messages":[@]}'],
  ['a schema', (inner) => `{"items":${inner}}`, '{"messages":[],"tools":[{"parameters":@}]}'],
  ["Gemini's parts", (inner) => `{"parts":[${inner}]}`, '{"contents":[@]}'],
  ['a tool input', (inner) => `[${inner}]`, '{"messages":[{"content":[{"input":@}]}]}'],
])('%s nested 100,000 deep is refused clearly', (_name, wrap, outer) => {
  const [opening, closing] = wrap('@').split('@');
  const body = JSON.parse(outer.replace('@', `${opening.repeat(100_000)}0${closing.repeat(100_000)}`));
  expect(() => estimate(body)).toThrow('nested more than 200 levels');
});

test('fuzz: large files and replies of any shape are read to their end under a heap cap of 200 MB', () => {
  const runs = scaled(5, 20);
  const args = ['--max-old-space-size=200', 'test/support/large-inputs.js', String(runs)];
  // The timeout stops a parser that loops, which the test's own could not.
  expect(String(execFileSync(process.execPath, args, { cwd: root, timeout: 50_000 }))).toBe(`${5 * runs + 1}\n`);
});

// A soak fills the default `maxKeys`, which is a million.
const { keys, maxKeys, heapMb } = scaled({ keys: 1e5, maxKeys: 1e5, heapMb: 50 }, { keys: 1e6, heapMb: 300 });

test(`${keys} keys, and keys of 1 MB, fit under a heap cap of ${heapMb} MB`, () => {
  const script = `
    const limiter = require('tokenweir').createLimiter({ limits: [{ requests: 1, tokens: 100, per: '1d' }], maxKeys: ${maxKeys} });
    const take = (key) => { const attempt = limiter.tryAcquire({ key, inputTokens: 1 }); attempt.lease?.settle(); return attempt.code; };
    for (let key = 0; key < ${2 * heapMb}; key++) take(JSON.parse('"' + key + 'x'.repeat(1e6) + '"'));
    for (let key = ${2 * heapMb}; key < ${keys}; key++) take('tenant-' + key);
    console.log(take('one too many'), take('tenant-777'));`;
  const output = execFileSync(process.execPath, [`--max-old-space-size=${heapMb}`, '-e', script], { cwd: root });
  expect(String(output)).toBe('store_unavailable rate_limit_exceeded\n');
});

test.each(frameworks)('$name: an option that throws or rejects leaks nothing', async (framework) => {
  const failures = { throws: () => JSON.parse('{'), rejects: () => Promise.reject(new Error('down')) };
  const routes = Object.fromEntries(
    ['skip', 'key', 'labels', 'priority', 'weight', 'estimate'].flatMap((option) =>
      Object.entries(failures).map(([how, fail]) => [
        `/${option}-${how}`,
        { limits: [{ requests: 9 }], [option]: fail },
      ]),
    ),
  );
  const app = await serve(framework, { limits: [{ requests: 1, tokens: 1000, concurrency: 1 }] }, { routes });
  for (const path of Object.keys(routes)) expect((await app.post(undefined, { path })).status).toBe(500);
  expect([app.seen, await app.left()]).toEqual([[], [1, 1000, 1, ...Array(12).fill(9)]]);
});
