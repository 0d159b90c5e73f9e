// Derives each model family's text ratio and overheads from half of the recordings, for the table of model facts.
import { LlmRequest } from '@tokenweir/llm';
import { PARTS } from '../packages/llm/src/models.js';
import { countTokens } from '../packages/llm/src/text/count.js';
import { isForFitting, isMedia, isScorable, isSound, readRecordings } from './support/recordings.js';

/** Families whose text ratio and cost per message are published, or too varied to fit. */
const PUBLISHED = /^(gpt|embedding|open)/;
/** How strongly a value is kept near the table's, where few rows speak for it. */
const PRIOR_WEIGHT = 0.2;

const rows = readRecordings()
  .filter((exchange) => isSound(exchange) && !isMedia(exchange) && isForFitting(exchange))
  .map((exchange) => ({ exchange, tally: new LlmRequest(exchange.request, exchange.path).tally() }))
  .filter(({ exchange, tally }) => isScorable(exchange) !== (tally.facts.family === 'open'))
  .map(({ exchange, tally: { facts, texts, parts, tokens } }) => ({
    facts,
    features: [countTokens(texts, facts.encoding), ...PARTS.map((part) => parts[part])],
    target: exchange.usage!.input - tokens,
  }));

for (const family of new Set(rows.map(({ facts }) => facts.family))) {
  const own = rows.filter(({ facts }) => facts.family === family);
  const { textRatio, overhead } = own[0]!.facts;
  const prior = [textRatio, ...PARTS.map((part) => overhead[part] ?? 0)];
  const values = [...prior];

  // Coordinate descent on the relative error, reweighted so that outliers count for little. No value goes below 0.
  for (let pass = 0; pass < 2000; pass++) {
    for (let index = PUBLISHED.test(family) ? 3 : 0; index < values.length; index++) {
      let curvature = PRIOR_WEIGHT / (index === 0 ? 0.05 : 5 + prior[index]! / 5) ** 2;
      let slope = curvature * (prior[index]! - values[index]!);
      for (const { features, target } of own) {
        const error = target - features.reduce((sum, feature, at) => sum + feature * values[at]!, 0);
        const scale = target + 20;
        const weight = 10 / (scale * Math.max(Math.abs(error), scale / 50));
        slope += weight * features[index]! * error;
        curvature += weight * features[index]! ** 2;
      }
      values[index] = Math.max(values[index]! + slope / curvature, 0);
    }
  }
  const fitted = PARTS.map((part, index) => [part, values[index + 1]!] as const)
    .filter(([, value]) => value >= 0.05)
    .map(([part, value]) => `${part}: ${Number(value.toFixed(value < 10 ? 1 : 0))}`);
  console.log(`${family} (${own.length} rows) textRatio: ${values[0]!.toFixed(2)}, overhead: { ${fitted.join(', ')} }`);
}
