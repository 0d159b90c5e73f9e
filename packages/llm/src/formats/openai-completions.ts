import { NEWEST } from '../models.js';
import { deeper, type Tally } from '../tally.js';
import { type Format, largest, loweredCaps } from './format.js';

const DEFAULT_MAX_TOKENS = 16;

/** Text, a list of token ids, or a list of either. */
export function tallyPrompts(prompts: unknown, tally: Tally, depth = 0): void {
  if (typeof prompts === 'number') tally.tokens++;
  else if (Array.isArray(prompts)) for (const prompt of prompts) tallyPrompts(prompt, tally, deeper(depth));
  else tally.strings(prompts, depth);
}

export const openaiCompletions: Format = {
  name: 'openai-completions',
  path: /(?<!\/chat)\/completions$/,
  inputFields: new Set(['prompt', 'suffix']),
  defaultFacts: NEWEST.openai,
  resembles: (body) => typeof body.model === 'string' && body.prompt !== undefined && body.max_tokens !== undefined,

  tallyInput: (body, tally) => tallyPrompts([body.prompt, body.suffix], tally),

  outputCap({ prompt, max_tokens, n_predict, n, best_of }) {
    const prompts = Array.isArray(prompt) && typeof prompt[0] !== 'number' ? prompt.length || 1 : 1;
    // llama.cpp goes by `n_predict` first, where -1 means no cap. Other servers ignore it.
    const tokens =
      (n_predict ?? max_tokens) === undefined && max_tokens !== null
        ? DEFAULT_MAX_TOKENS
        : largest(n_predict ?? max_tokens) && largest(n_predict, max_tokens);
    return { tokens, replies: prompts * (largest(n, best_of) ?? 1) };
  },
  withCap: (body, tokens) => loweredCaps(body, ['max_tokens', 'n_predict'], 'max_tokens', tokens),
};
