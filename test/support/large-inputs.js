// Reads large files and replies that are made of their formats' own marks, and prints how many gave sound counts.

import { deflateSync } from 'node:zlib';
import fc from 'fast-check';
import { estimate, readUsage } from 'tokenweir';

const BYTES = 1_000_000;
const bomb = `<</Filter/ObjStm>>stream\n${deflateSync(Buffer.alloc(5e6, '(')).toString('latin1')}endstream`;
const NUMBERS = ['\0', '\0\0\0\0', '\0\0\0\x01', '\0\0\0\x08', '\xff\xff\xff\xff'];

const FILES = [
  ['application/pdf', ['%PDF-1.7'], ['>>stream\n', 'endstream', '/Type/Page ', '(', '<a', 'Tj', 'obj', bomb]],
  ['image/jpeg', ['\xff\xd8'], ['\xff\xe1\0\0', '\xff\xc0\0\x11\x08', '\xff', ...NUMBERS]],
  [
    'image/png',
    [
      '\x89PNG\r\n\x1a\n\0\0\0\rIHDR',
      'GIF89a',
      'RIFF\0\0\0\0WEBPVP8X',
      'II*\0',
      '\0\0\0\x10ftypavif\0\0\0\0',
      'icns',
      '<svg ',
    ],
    ['meta', 'ispe', '<svg ', 'width="', ...NUMBERS],
  ],
  [
    'audio/wav',
    ['RIFF\0\0\0\0WAVE', 'ID3', '\xff\xfb\x90\0', 'fLaC', 'OggS', '\0\0\0\x18ftyp'],
    ['fmt ', 'Xing', 'OggS', '\x01vorbis', 'mvhd', ...NUMBERS],
  ],
];
const REPLY_STARTS = ['{', '[', '{"output":[', '{"a":"', 'data: ', 'data: {"choices":[{"delta":{"content":"', '\0'];
const REPLY_MARKS = ['{', '}', '[', ']', '"', '\\', '\\"', '"usage":', '1', ',', '\n', '\r', '\n\n', 'data:'];

/** An opening, a few marks, and then a run of marks over and over. */
const inputOf = (openings, marks) => {
  const run = fc.string({ unit: fc.constantFrom(...marks), minLength: 1, maxLength: 4 });
  return fc
    .tuple(fc.constantFrom(...openings), run, run)
    .map(([opening, head, run]) =>
      Buffer.concat([Buffer.from(opening + head, 'latin1'), Buffer.alloc(BYTES, run, 'latin1')]),
    );
};
const sample = (arbitrary) => fc.sample(arbitrary, { seed: 1, numRuns: Number(process.argv[2]) });
const isCount = (value) => Number.isSafeInteger(value) && value >= 0;

let sound = 0;
for (const [mimeType, openings, marks] of FILES) {
  for (const file of sample(inputOf(openings, marks))) {
    const contents = [{ parts: [{ inlineData: { mimeType, data: file.toString('base64') } }] }];
    const models = ['gpt-4.1', 'claude-sonnet-4-5', 'gemini-2.5-flash'];
    if (models.every((model) => isCount(estimate({ model, contents }).inputTokens))) sound++;
  }
}
// Work that grew with the square of this one's length would never end.
const bareReturns = Buffer.alloc(8 * BYTES, ':\r');
for (const reply of [...sample(inputOf(REPLY_STARTS, REPLY_MARKS)), bareReturns]) {
  const { inputTokens = 0, outputTokens = 0 } = readUsage(reply) ?? {};
  if (isCount(inputTokens) && isCount(outputTokens)) sound++;
}
console.log(sound);
