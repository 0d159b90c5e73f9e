// `npm run bench:unlisted`: how well a model that the price list lacks is priced. Each listed model is hidden in turn.
import { calcPrice, type Provider, waitForUpdate } from '@pydantic/genai-prices';
import { findRelative, NO_HINTS, Pricing, updatePrices } from '@tokenweir/llm';

/** The providers that list models of their own. A reseller would count the same models again. */
const MAKERS = 'openai anthropic google x-ai deepseek mistral cohere moonshotai minimax zai voyageai'.split(' ');
const USAGE = { inputTokens: 10_000, outputTokens: 1000, cacheReadTokens: 0, cacheWriteTokens: 0 };
const NOW = Date.now();

/** Each charge is a multiple of the real price. */
interface Score {
  readonly model: string;
  readonly group: string;
  readonly charge: number;
  readonly fallback: number;
}

const EARLIER = 'With an earlier relative';
const LATER = 'With only a later one';
const NONE = 'With no relative';
const MATCHED = "Matched by another entry's pattern";

function priceOf(model: string, provider: string) {
  return new Pricing({}, () => {}).costOf({ at: NOW, modelId: model, provider, hints: NO_HINTS }, USAGE);
}

function scoresOf(maker: Provider): Score[] {
  return maker.models.flatMap((hidden) => {
    const model = hidden.id.toLowerCase();
    const isOwn = maker.id !== 'google' || !model.startsWith('claude');
    const isPaidByToken = calcPrice({ input_tokens: 1 }, model, { provider: maker })?.input_price;
    if (!isOwn || !isPaidByToken) return [];
    updatePrices([maker]);
    const real = priceOf(model, maker.id).picodollars;
    const fallback = priceOf('no-such-model', maker.id).picodollars / real;

    updatePrices([{ ...maker, models: maker.models.filter((each) => each !== hidden) }]);
    const { picodollars, source } = priceOf(model, maker.id);
    const relative = findRelative(model, maker.id, { tier: undefined, region: undefined, now: NOW });
    const group = source === 'list' ? MATCHED : !relative ? NONE : relative.isLater ? LATER : EARLIER;
    return { model, group, charge: picodollars / real, fallback };
  });
}

function printRow(name: string, charges: readonly number[]): void {
  const shareOf = (test: (charge: number) => boolean): string => {
    const count = charges.filter(test).length;
    return `${count} (${Math.round((100 * count) / charges.length)}%)`;
  };
  const shares = [
    shareOf((charge) => charge >= 0.5 && charge <= 2),
    shareOf((charge) => charge > 2),
    shareOf((charge) => charge < 0.5),
    shareOf((charge) => charge < 1),
  ];
  console.log(`| ${name} | ${charges.length} | ${shares.join(' | ')} |`);
}

const scores = (await waitForUpdate())!.filter(({ id }) => MAKERS.includes(id)).flatMap(scoresOf);
console.log('| Hidden models | Number | Within 2x | Over twice | Under half | Undercharged at all |');
console.log('|---|---|---|---|---|---|');
for (const name of [EARLIER, LATER, NONE, MATCHED]) {
  const group = scores.filter((score) => score.group === name);
  printRow(
    name,
    group.map(({ charge }) => charge),
  );
  if (name === EARLIER || name === LATER) {
    printRow(
      'The same at the fallback',
      group.map(({ fallback }) => fallback),
    );
  }
}

console.log('\nCharged under half of their price, like a relative:');
for (const { model, group, charge } of scores.sort((a, b) => a.charge - b.charge)) {
  if (charge < 0.5 && (group === EARLIER || group === LATER)) console.log(`${model}: ${charge.toFixed(2)}x`);
}
