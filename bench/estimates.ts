// Each language runs in a fresh process, so that its prompts are new to both sides' caches.
import { execFileSync } from 'node:child_process';
import { compare, geometricMean, report, timed } from './support/compare.js';
import { corpora, type Language, promptsOf } from './support/corpus.js';

const ROUNDS = 5;
const WARM_UP_CALLS = 5000;

/** It is parsed anew, as a server would have it. */
function bodyOf(turns: string[]): { messages: { content: string }[] } {
  return JSON.parse(
    JSON.stringify({ model: 'gpt-4.1', messages: turns.map((content) => ({ role: 'user', content })) }),
  );
}

async function race(work: string, unit: string, rounds: string[][][]): Promise<number> {
  const { countTokens } = await import('gpt-tokenizer');
  const { estimate } = await import('tokenweir');
  function contender(count: (body: { messages: { content: string }[] }) => number): () => Promise<number> {
    // A corpus has too few prompts for V8 to optimise either side's code. These share no words with it.
    for (let index = 0; index < WARM_UP_CALLS; index++)
      count(bodyOf([`${index} qz${index.toString(36)}; `.repeat(40)]));
    let round = 0;
    return () => {
      const bodies = rounds[round++]!.map(bodyOf);
      return timed(bodies.length, () => bodies.map(count));
    };
  }
  const ours = contender((body) => estimate(body).inputTokens);
  const theirs = contender(({ messages }) => messages.reduce((sum, { content }) => sum + countTokens(content), 0));
  const { tokenweir, peer } = await compare({ tokenweir: ours, peer: theirs }, rounds.length - 1);
  return report(work, unit, tokenweir, 'gpt-tokenizer', peer);
}

/** The first half warms up the caches, as a running server's would be. The rest is timed, once. */
function inRounds<Item>(items: Item[]): Item[][] {
  const half = Math.floor(items.length / 2);
  const size = Math.floor(half / ROUNDS);
  return [
    items.slice(0, half),
    ...Array.from({ length: ROUNDS }, (_, round) => items.slice(half + round * size).slice(0, size)),
  ];
}

const [task] = process.argv.slice(2);
if (task === undefined) {
  const run = (name: string): number => {
    const output = execFileSync(process.execPath, [...process.execArgv, process.argv[1]!, name], { encoding: 'utf8' });
    process.stdout.write(output);
    return Number(/([\d.]+)x \|/.exec(output)?.[1]);
  };
  const ratios = Object.keys(corpora).map(run);
  for (const name of ['chat', 'documents']) run(name);
  console.log(`\nUnseen 2 KB prompts: ${geometricMean(ratios).toFixed(1)}x in geometric mean.\n`);
} else if (task === 'chat') {
  const turns = promptsOf(corpora.English(), 1000);
  const chats = Array.from({ length: Math.floor(turns.length / 20) }, (_, chat) =>
    turns.slice(chat * 20, chat * 20 + 20),
  );
  const rounds = inRounds(chats).map((round) =>
    round.flatMap((chat) => chat.map((_, turn) => chat.slice(0, turn + 1))),
  );
  await race('Estimate a 20-turn chat as it grows', 'µs a turn', rounds);
} else if (task === 'documents') {
  const documents = promptsOf(corpora.English(Infinity) + corpora.Markdown(Infinity) + corpora.code(Infinity), 400_000);
  await race(
    'Estimate an unseen 400 KB document',
    'µs',
    documents.map((document) => [[document]]),
  );
  await race(
    'Estimate a 4 MB document',
    'µs',
    [0, 1, 2, 3].map((round) => [[`${round}${documents.join('').repeat(3).slice(0, 4e6)}`]]),
  );
} else {
  const prompts = promptsOf(corpora[task as Language](), 2048).map((prompt) => [prompt]);
  await race(`Estimate an unseen 2 KB prompt, ${task}`, 'µs', inRounds(prompts));
}
