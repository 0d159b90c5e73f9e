import { NEWEST } from '../models.js';
import { tallyContent } from './content.js';
import type { Format } from './format.js';
import { tallyPrompts } from './openai-completions.js';

/** OpenAI's embeddings, and those of Cohere, Voyage, Ollama and other servers, which differ in the name of the input. */
export const embeddings: Format = {
  name: 'embeddings',
  inputFields: new Set(['input', 'prompt', 'texts', 'inputs', 'images']),
  defaultFacts: NEWEST.embedding,
  resembles: ({ model, input }) => typeof model === 'string' && /embed/i.test(model) && input !== undefined,

  tallyInput(body, tally) {
    tallyPrompts([body.input, body.prompt, body.texts], tally);
    tallyContent(body.inputs, tally);
    for (const source of Array.isArray(body.images) ? body.images : []) tally.media({ kind: 'image', source });
  },
};
