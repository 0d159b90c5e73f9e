import { fields, items } from '../json.js';
import { NEWEST } from '../models.js';
import { makeUsage } from '../usage.js';
import { type Format, largest } from './format.js';
import { openaiChat, tallyChatMessage } from './openai-chat.js';
import { tallyOutputSchema } from './tools.js';

/** Ollama's own chat and generate endpoints, which stream NDJSON. */
export const ollama: Format = {
  name: 'ollama',
  inputFields: new Set([...openaiChat.inputFields, 'prompt', 'system', 'suffix', 'images', 'context', 'format']),
  defaultFacts: NEWEST.open,
  resembles: ({ model, messages, prompt, options }) =>
    typeof model === 'string' &&
    (typeof prompt === 'string' || (Array.isArray(messages) && fields(options).num_predict !== undefined)),

  tallyInput(body, tally) {
    openaiChat.tallyInput(body, tally);
    tallyChatMessage({ content: [body.system, body.prompt, body.suffix], images: body.images }, tally);
    tallyOutputSchema({ schema: body.format }, tally);
    tally.tokens += items(body.context).length;
    tally.strings(body.context);
  },

  outputCap: (body) => ({
    tokens: largest(fields(body.options).num_predict, body.max_tokens, body.max_completion_tokens, body.n_predict),
    replies: largest(body.n) ?? 1,
  }),
  withCap: (body, tokens) => ({ options: { ...fields(body.options), num_predict: tokens } }),

  readUsage(document) {
    const { model, prompt_eval_count: inputTokens, eval_count: outputTokens } = document;
    return (inputTokens ?? outputTokens) === undefined ? undefined : makeUsage({ model, inputTokens, outputTokens });
  },

  tallyOutput(document, tally) {
    if (typeof document.done !== 'boolean' || document.model === undefined) return false;
    tallyChatMessage(document.message ?? document.response, tally);
    return true;
  },
};
