import { ResponseReader } from '@tokenweir/llm';
import { createParser } from 'eventsource-parser';
import { compare, report, timed } from './support/compare.js';
import { seeded } from './support/random.js';
import { CHUNK_ENVELOPE } from './support/replies.js';

const random = seeded(1);
const usage = { prompt_tokens: 20, completion_tokens: 30 };

function stream(length: number): Buffer[] {
  const event = (fields: object): Buffer =>
    Buffer.from(`data: ${JSON.stringify({ ...CHUNK_ENVELOPE, ...fields })}\n\n`);
  const delta = (): Buffer =>
    event({
      choices: [
        { index: 0, delta: { content: ` ${random().toString(36).slice(2, 7)}` }, logprobs: null, finish_reason: null },
      ],
      usage: null,
    });
  return [...Array.from({ length }, delta), event({ choices: [], usage })];
}

function embeddings(bytes: number): Buffer[] {
  const vector = (): number[] => Array.from({ length: 1536 }, () => Number((random() / 10 - 0.05).toFixed(9)));
  const data = Array.from({ length: bytes / 19_000 }, (_, index) => ({
    object: 'embedding',
    index,
    embedding: vector(),
  }));
  const whole = Buffer.from(JSON.stringify({ object: 'list', data, usage }));
  return Array.from({ length: Math.ceil(whole.length / 65_536) }, (_, index) =>
    whole.subarray(index * 65_536, (index + 1) * 65_536),
  );
}

/** The reader that the middleware and `upstream` use. */
function ours(chunks: Buffer[]): number | undefined {
  const reader = new ResponseReader();
  for (const chunk of chunks) reader.write(chunk);
  reader.end();
  return reader.usage()?.inputTokens;
}

function parseEachEvent(chunks: Buffer[]): number | undefined {
  let tokens: number | undefined;
  const parser = createParser({
    onEvent({ data }) {
      tokens = JSON.parse(data).usage?.prompt_tokens ?? tokens;
    },
  });
  for (const chunk of chunks) parser.feed(chunk.toString());
  return tokens;
}

const parseWhole = (chunks: Buffer[]): number => JSON.parse(Buffer.concat(chunks).toString()).usage.prompt_tokens;

const cases = [
  ['a 2,000-chunk stream', stream(2000), parseEachEvent, 20],
  ['a 20,000-chunk stream', stream(20_000), parseEachEvent, 2],
  ['a 5 MB reply', embeddings(5e6), parseWhole, 2],
  ['a 50 MB reply', embeddings(50e6), parseWhole, 1],
] as const;
for (const [name, chunks, theirs, repeats] of cases) {
  const round = (read: typeof ours) => (): Promise<number> =>
    timed(repeats * 1000, () => {
      for (let repeat = 0; repeat < repeats; repeat++)
        if (read(chunks) !== usage.prompt_tokens) throw new Error('Wrong usage.');
    });
  const { tokenweir, peer } = await compare({ tokenweir: round(ours), peer: round(theirs) }, 5);
  report(`Read usage from ${name}`, 'ms', tokenweir, '`JSON.parse`', peer);
}
