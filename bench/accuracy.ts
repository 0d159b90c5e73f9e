// Scores estimates on recorded traffic, beside two baselines.

import { LlmRequest } from '@tokenweir/llm';
import { get_encoding } from 'tiktoken';
import { createLimiter, estimate, readUsage } from 'tokenweir';
import { quantile } from './support/compare.js';
import {
  type Exchange,
  isClose,
  isForFitting,
  isMedia,
  isScorable,
  isSound,
  readRecordings,
} from './support/recordings.js';
import { estimatesWhileLearning } from './support/replay.js';

const tokenizer = get_encoding('o200k_base');

/** The text of the messages, which is what the baselines count. */
function messageText({ request }: Exchange): string {
  const texts: string[] = [];
  JSON.stringify(request.messages ?? request.input ?? request.contents, (name, value) => {
    if (typeof value === 'string' && !/^(role|type|id|.*_id)$/.test(name)) texts.push(value);
    return value;
  });
  return texts.join('\n');
}

const estimators: Record<string, (exchange: Exchange) => number> = {
  tokenweir: ({ request, path }) => estimate(request, { path }).inputTokens,
  'Characters ÷ 4': (exchange) => messageText(exchange).length / 4,
  'Plain tiktoken': (exchange) => tokenizer.encode_ordinary(messageText(exchange)).length,
};

const percent = (share: number): string => `${(share * 100).toFixed(1)}%`;
const isWithinTwofold = (estimated: number, real: number): boolean => estimated >= real / 2 && estimated <= real * 2;

function table(title: string, groups: [string, Exchange[]][], isGood: typeof isClose): void {
  console.log(`\n| ${title} | Exchanges | ${Object.keys(estimators).join(' | ')} |\n|---|---|---|---|---|`);
  for (const [name, group] of groups.filter(([, each]) => each.length > 0)) {
    const cells = Object.values(estimators).map((estimator) => {
      const pairs = group.map((exchange) => [estimator(exchange), exchange.usage!.input] as const);
      const errors = pairs.map(([estimated, real]) => Math.abs(estimated / real - 1));
      return `${percent(pairs.filter((pair) => isGood(...pair)).length / group.length)}, ${percent(quantile(errors, 0.5))}`;
    });
    console.log(`| ${name} | ${group.length} | ${cells.join(' | ')} |`);
  }
}

function groupsBy(exchanges: Exchange[], nameOf: (exchange: Exchange) => string): [string, Exchange[]][] {
  const names = [...new Set(exchanges.map(nameOf))].sort();
  return names.map((name) => [name, exchanges.filter((exchange) => nameOf(exchange) === name)]);
}

const all = readRecordings();
const text = all.filter((exchange) => isScorable(exchange) && !isMedia(exchange));
const media = all.filter((exchange) => isScorable(exchange) && isMedia(exchange));
const heldOut = (exchanges: Exchange[]): Exchange[] => exchanges.filter((exchange) => !isForFitting(exchange));
const others = all.filter((exchange) => isSound(exchange) && !isScorable(exchange) && !isMedia(exchange));
const familyOf = ({ request, path }: Exchange): string => new LlmRequest(request, path).tally().facts.family;

const summary: [string, Exchange[]][] = [
  ['Held-out files', heldOut(text)],
  ['All files', text],
  ['Compatible servers, held out', heldOut(others)],
];
table('Text: close, median error', summary, isClose);
table(
  'Held out, by format',
  groupsBy(heldOut(text), ({ api }) => api),
  isClose,
);
table('Held out, by family', groupsBy(heldOut(text), familyOf), isClose);
table('Media: within 2x, median error', [['All files', media], ...groupsBy(media, ({ api }) => api)], isWithinTwofold);

const learned = await estimatesWhileLearning(all);
console.log('\n| Replayed in order: close | Exchanges | Without learning | With learning |\n|---|---|---|---|');
for (const [name, group] of Object.entries({ 'Major providers': text, 'Compatible servers': others })) {
  const shareClose = (estimator: (exchange: Exchange) => number): string =>
    percent(group.filter((exchange) => isClose(estimator(exchange), exchange.usage!.input)).length / group.length);
  console.log(
    `| ${name} | ${group.length} | ${shareClose(estimators.tokenweir!)} | ${shareClose((each) => learned.get(each)!)} |`,
  );
}

const limiter = createLimiter({ limits: [{ requests: 1e9 }] });
limiter.on('warning', () => {});
const costErrors = all.flatMap(({ model, provider, responseBody }) => {
  const { usd: stated, ...usage } = readUsage(responseBody) ?? {};
  if (!stated) return [];
  let own = 0;
  const stop = limiter.on('settle', ({ usd }) => {
    own = usd;
  });
  const attempt = limiter.tryAcquire({ model, provider });
  if (attempt.ok) attempt.lease.settle(usage);
  stop();
  return Math.abs(own / stated - 1);
});
const within = (share: number): number => costErrors.filter((error) => error <= share).length;
console.log(
  `\nOf ${costErrors.length} stated costs above 0, the list's price is within 1% of ${within(0.01)}, and 15% of ${within(0.15)}.`,
);

const reported = all.filter(({ usage }) => usage !== null);
const right = reported.filter(({ responseBody, usage }) => {
  const read = readUsage(responseBody);
  const counts = [read?.inputTokens, read?.outputTokens, read?.cacheReadTokens, read?.cacheWriteTokens];
  return counts.join() === [usage!.input, usage!.output, usage!.cacheRead, usage!.cacheWrite].join();
});
console.log(`\nreadUsage equals the recorded usage on ${right.length} of ${reported.length} exchanges.`);
