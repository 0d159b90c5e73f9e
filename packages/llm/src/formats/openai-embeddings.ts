import { NEWEST } from '../models.js';
import type { Format } from './format.js';
import { tallyPrompts } from './openai-completions.js';

/** Ollama's own embedding endpoints take the same input. */
export const openaiEmbeddings: Format = {
  name: 'openai-embeddings',
  path: /\/(embeddings|api\/embed)$/,
  inputFields: new Set(['input', 'prompt']),
  defaultFacts: NEWEST.embedding,
  resembles: ({ model, input }) => typeof model === 'string' && /embed/i.test(model) && input !== undefined,
  tallyInput: (body, tally) => tallyPrompts([body.input, body.prompt], tally),
  outputCap: () => ({ tokens: 0, replies: 1 }),
};
