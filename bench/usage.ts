import assert from 'node:assert/strict';
import { ResponseReader } from '@tokenweir/llm';
import { compare, type Round, report, show, timed } from './support/compare.js';
import { formats, INPUT_TOKENS } from './support/formats.js';
import { seeded } from './support/random.js';

const EVENTS_PER_ROUND = 50_000;
const random = seeded(1);

/** The reader that the middleware and `upstream` use. */
function readUsage(chunks: Buffer[]): void {
  const reader = new ResponseReader();
  for (const chunk of chunks) reader.write(chunk);
  reader.end();
  assert.equal(reader.usage()?.inputTokens, INPUT_TOKENS);
}

/** Gives the milliseconds that `work` takes. */
function roundOf(repeats: number, work: () => void): Round {
  return () =>
    timed(repeats * 1000, () => {
      for (let repeat = 0; repeat < repeats; repeat++) work();
    });
}

const notes: string[] = [];
for (const [name, { framing, delta, last }] of Object.entries(formats)) {
  for (const length of [1000, 10_000]) {
    const deltas = Array.from({ length }, (_, index) => delta(` ${random().toString(36).slice(2, 7)}`, index));
    const chunks = [...deltas, last].map(framing.encode);
    const repeats = EVENTS_PER_ROUND / length;
    const eachEvent = (onEvent: (json: string) => void): Round =>
      roundOf(repeats, () => {
        const write = framing.decoder(onEvent);
        for (const chunk of chunks) write(chunk);
      });
    const { tokenweir, parsing, splitting } = await compare(
      {
        tokenweir: roundOf(repeats, () => readUsage(chunks)),
        parsing: eachEvent(JSON.parse),
        splitting: eachEvent(() => {}),
      },
      7,
    );
    const work = `${length.toLocaleString('en-US')} events, ${name}`;
    report(`Read usage from ${work}`, 'ms', tokenweir, 'parsing every event', parsing);
    if (notes.length === 0) notes.push(`Only splitting the stream into its ${work}: ${show(splitting, 'ms')}.`);
  }
}

function embeddings(bytes: number): Buffer[] {
  const vector = (): number[] => Array.from({ length: 1536 }, () => Number((random() / 10 - 0.05).toFixed(9)));
  const data = Array.from({ length: bytes / 19_000 }, (_, index) => ({
    object: 'embedding',
    index,
    embedding: vector(),
  }));
  const whole = Buffer.from(JSON.stringify({ object: 'list', data, usage: { prompt_tokens: INPUT_TOKENS } }));
  return Array.from({ length: Math.ceil(whole.length / 65_536) }, (_, index) =>
    whole.subarray(index * 65_536, (index + 1) * 65_536),
  );
}

for (const megabytes of [5, 50]) {
  const chunks = embeddings(megabytes * 1e6);
  const { tokenweir, peer } = await compare(
    {
      tokenweir: roundOf(2, () => readUsage(chunks)),
      peer: roundOf(2, () => JSON.parse(Buffer.concat(chunks).toString())),
    },
    5,
  );
  report(`Read usage from a ${megabytes} MB reply`, 'ms', tokenweir, '`JSON.parse`', peer);
}
console.log(`\n${notes.join('\n')}\n`);
