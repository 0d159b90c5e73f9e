import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import iconv from 'iconv-lite';
import { rateLimit } from 'tokenweir/fetch';
import { expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { collect } from '../support/limiter.js';
import { root } from '../support/processes.js';

const read = (path) => readFileSync(join(root, path), 'utf8');

test('every library that is loaded late is a dependency that users can audit and update', () => {
  const loaded = read('dist/lazy/index.cjs').match(/(?<=require\(')(@[^/]+\/)?[\w-][^/']*/g);
  expect(Object.keys(JSON.parse(read('package.json')).dependencies)).toEqual(expect.arrayContaining(loaded));
  expect(readdirSync(join(root, 'dist/lazy')).sort()).toEqual(['LICENSES.txt', 'embedded', 'index.cjs', 'monitor.cjs']);
});

test.each([
  ['utf-16', 'utf-16be', true],
  ['utf-16', 'utf-16be', false],
  ['UTF16LE', 'utf-16le', true],
  ['ucs-2', 'utf-16le', false],
  ['utf-32', 'utf-32be', true],
  ['utf-32', 'utf-32le', false],
  ['utf-32be', 'utf-32be', false],
  ['gb18030', 'gb18030', false],
])('a body labelled %s, in %s with a byte order mark: %s, counts as in UTF-8', async (charset, encoding, addBOM) => {
  const limit = rateLimit({ key: 'a', limits: [{ tokens: 10_000 }] });
  const admitted = collect(limit.limiter, 'admit');
  const text = JSON.stringify(chatRequest('A weir is 堰 🌊'));
  for (const body of [text, iconv.encode(text, encoding, { addBOM })]) {
    const init = { method: 'POST', body, headers: { 'content-type': `application/json; charset=${charset}` } };
    await limit.wrap(() => new Response())(new Request('http://localhost/v1/chat/completions', init));
  }
  const [plain, encoded] = admitted.map(({ model, inputTokens }) => ({ model, inputTokens }));
  expect(encoded).toEqual({ model: 'gpt-4.1', inputTokens: plain.inputTokens });
});
