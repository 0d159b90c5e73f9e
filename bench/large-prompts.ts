// The time to estimate 1 MB bodies that are built to be slow, and the error on long real texts.
import { deflateSync } from 'node:zlib';
import { get_encoding } from 'tiktoken';
import { estimate } from 'tokenweir';
import { quantile } from './support/compare.js';
import { corpora } from './support/corpus.js';
import { seeded } from './support/random.js';

const MB = 1_000_000;
const random = seeded(1);
const times = <Item>(count: number, make: () => Item): Item[] => Array.from({ length: count }, make);
const noise = (length: number, first: number, range: number): string =>
  times(length, () => String.fromCodePoint(first + Math.floor(random() * range))).join('');
const word = (): string => noise(6, 97, 26);
const chat = (content: unknown): object => ({ model: 'gpt-4.1', messages: [{ role: 'user', content }] });
const file = (type: string, bytes: Buffer): object => ({
  file: { file_data: `data:${type};base64,${bytes.toString('base64')}` },
});
const pdf = (stream: Buffer, count: number): Buffer =>
  Buffer.concat([
    Buffer.from('%PDF-1.7\n'),
    ...times(count, () => [
      Buffer.from('1 0 obj <</Type /Page /Filter /FlateDecode>> stream\n'),
      stream,
      Buffer.from('endstream'),
    ]).flat(),
  ]);
const brokenJpeg = (bytes: number): Buffer => Buffer.concat([Buffer.of(0xff, 0xd8, 0xff, 0xe0), Buffer.alloc(bytes)]);

const bodies: Record<string, () => object> = {
  'One letter': () => chat('a'.repeat(MB)),
  Spaces: () => chat(' '.repeat(MB)),
  'Random white space': () => chat(noise(MB, 9, 5)),
  'Random letters, unbroken': () => chat(noise(MB, 97, 26)),
  'Random ASCII': () => chat(noise(MB, 32, 95)),
  'Random Chinese, unbroken': () => chat(noise(MB / 3, 0x4e00, 20_000)),
  'Random emoji': () => chat(noise(MB / 4, 0x1f300, 700)),
  'Random words, just too few to sample': () => chat(times(9000, word).join(' ')),
  '1,000 messages': () => ({ messages: times(1000, () => ({ role: 'user', content: times(140, word).join(' ') })) }),
  '28,000 messages': () => ({ messages: times(28_000, () => ({ role: 'user', content: word() })) }),
  '110,000 strings in no known format': () => ({ words: times(110_000, word) }),
  '7,000 tools': () => ({
    ...chat('hi'),
    tools: times(7000, () => ({
      type: 'function',
      function: {
        name: word(),
        parameters: { type: 'object', properties: { [word()]: { type: 'string', description: word() } } },
      },
    })),
  }),
  'A broken JPEG': () => chat([file('image/jpeg', brokenJpeg(0.75 * MB))]),
  '1,000 broken JPEGs': () => chat(times(1000, () => file('image/jpeg', brokenJpeg(700)))),
  'A PDF of 9,000 pages': () => chat([file('application/pdf', pdf(deflateSync('BT (Hello) Tj ET'), 9000))]),
  '100 PDFs that inflate 1,000-fold': () =>
    chat(times(100, () => file('application/pdf', pdf(deflateSync('(a)Tj'.repeat(MB)), 1)))),
};

estimate(chat('Loads the tokenizer.'));
console.log('| 1 MB body, unseen each time | Median | Slowest of 9 |\n|---|---|---|');
for (const [name, make] of Object.entries(bodies)) {
  const [, ...milliseconds] = times(10, () => {
    const body = JSON.parse(JSON.stringify(make()));
    const start = performance.now();
    estimate(body);
    return performance.now() - start;
  });
  console.log(
    `| ${name} | ${quantile(milliseconds, 0.5).toFixed(1)} ms | ${Math.max(...milliseconds).toFixed(1)} ms |`,
  );
}

const tokenizer = get_encoding('o200k_base');
console.log('\n| Text | Worst error against tiktoken, over lengths from 2,000 characters to all of it |\n|---|---|');
for (const [language, load] of Object.entries(corpora)) {
  const corpus = load();
  const errors = [Infinity, 200_000, 100_000, 65_000, 60_000, 30_000, 10_000, 2000].map((length) => {
    const start = Math.floor(random() * Math.max(corpus.length - length, 0));
    const text = corpus.slice(start, start + length);
    return Math.abs(estimate(text).inputTokens / tokenizer.encode_ordinary(text).length - 1);
  });
  console.log(`| ${language} | ${(Math.max(...errors) * 100).toFixed(1)}% |`);
}
