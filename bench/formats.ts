// Estimates in each format. The peer is handed the prompt's text, which tokenweir has to find in the body.
import { countTokens } from 'gpt-tokenizer';
import { estimate } from 'tokenweir';
import { compare, report, timed } from './support/compare.js';
import { formats } from './support/formats.js';
import { excerpt, times } from './support/prompts.js';

const BYTES_PER_ROUND = 1_000_000;

for (const [name, { path, request }] of Object.entries(formats)) {
  for (const kilobytes of [2, 20]) {
    const prompts = (): string[] => times(BYTES_PER_ROUND / kilobytes / 1000, () => excerpt(kilobytes * 1000));
    /** The inputs are parsed anew, as a server would have them. */
    function timeOf<Input>(given: Input[], count: (input: Input) => unknown): Promise<number> {
      const inputs: Input[] = JSON.parse(JSON.stringify(given));
      return timed(inputs.length, () => inputs.map((input) => count(input)));
    }
    const { tokenweir, peer } = await compare(
      {
        tokenweir: () => timeOf(prompts().map(request), (body) => estimate(body, { path })),
        peer: () => timeOf(prompts(), countTokens),
      },
      5,
    );
    report(`Estimate a ${kilobytes} KB request, ${name}`, 'µs', tokenweir, 'gpt-tokenizer', peer);
  }
}
