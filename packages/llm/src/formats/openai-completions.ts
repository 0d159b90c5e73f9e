import { deeper } from '../body-limits.js';
import { NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { type CapFields, capIn, type Format, largest, loweredCaps } from './format.js';

const DEFAULT_MAX_TOKENS = 16;
/** llama.cpp goes by `n_predict` first. */
const CAP_FIELDS: CapFields = { standard: ['max_tokens'], extra: ['n_predict'] };

/** Text, a list of token ids, or a list of either. */
export function tallyPrompts(prompts: unknown, tally: Tally, depth = 0): void {
  if (typeof prompts === 'number') tally.tokens++;
  else if (Array.isArray(prompts)) for (const prompt of prompts) tallyPrompts(prompt, tally, deeper(depth));
  else tally.strings(prompts, depth);
}

export const openaiCompletions: Format = {
  name: 'openai-completions',
  inputFields: new Set(['prompt', 'suffix']),
  defaultFacts: NEWEST.openai,
  resembles: (body) => typeof body.model === 'string' && body.prompt !== undefined && body.max_tokens !== undefined,

  tallyInput: (body, tally) => tallyPrompts([body.prompt, body.suffix], tally),

  outputCap({ prompt, max_tokens = DEFAULT_MAX_TOKENS, n_predict, n, best_of }) {
    const prompts = Array.isArray(prompt) && typeof prompt[0] !== 'number' ? prompt.length || 1 : 1;
    const tokens = capIn({ max_tokens, n_predict }, CAP_FIELDS);
    return { tokens, replies: prompts * (largest(n, best_of) ?? 1) };
  },
  withCap: (body, tokens) => loweredCaps(body, CAP_FIELDS, tokens),
};
