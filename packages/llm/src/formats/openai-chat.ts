import { countOf, fields, isObject, items, textOf } from '../json.js';
import type { Tally } from '../tally.js';
import { DEFAULT_OUTPUT_TOKENS, type Format } from './format.js';

const TOKENS_PER_REQUEST = 3;
const TOKENS_PER_MESSAGE = 4;

function tallyMessage(value: unknown, tally: Tally): void {
  const message = fields(value);
  for (const part of items(message.content)) {
    const { image_url, input_audio, file } = fields(part);
    if (image_url ?? input_audio ?? file) tally.media();
    else tally.strings(fields(part).text ?? part);
  }
  tally.text(message.name);
  tally.text(message.refusal);
  tally.text(message.reasoning_content ?? message.reasoning);
  for (const call of items(message.tool_calls)) tally.strings(fields(call).function);
}

export const openaiChat: Format = {
  name: 'openai-chat',
  path: /\/chat\/completions$/,
  accepts: (body) => Array.isArray(body.messages),

  tallyInput(body, tally) {
    const messages = items(body.messages);
    tally.tokens += TOKENS_PER_REQUEST + messages.length * TOKENS_PER_MESSAGE;
    for (const message of messages) tallyMessage(message, tally);
    tally.strings([body.tools, body.functions, body.response_format]);
  },

  outputCap(body) {
    const cap = Math.max(countOf(body.max_tokens) ?? 0, countOf(body.max_completion_tokens) ?? 0);
    const replies = countOf(body.n) || 1;
    return cap > 0 || replies > 1 ? (cap || DEFAULT_OUTPUT_TOKENS) * replies : undefined;
  },

  readUsage(document) {
    const usage = fields(document.usage ?? fields(document.x_groq).usage);
    const inputTokens = countOf(usage.prompt_tokens);
    if (inputTokens === undefined) return undefined;
    const details = fields(usage.prompt_tokens_details);
    return {
      inputTokens,
      // Some compatible servers report reasoning only in the total.
      outputTokens: Math.max(countOf(usage.completion_tokens) ?? 0, (countOf(usage.total_tokens) ?? 0) - inputTokens),
      cacheReadTokens: countOf(details.cached_tokens) ?? 0,
      cacheWriteTokens: countOf(details.cache_write_tokens) ?? 0,
      model: textOf(document.model),
    };
  },

  tallyOutput(document, tally) {
    for (const choice of items(document.choices)) {
      if (isObject(choice)) tallyMessage(choice.delta ?? choice.message, tally);
    }
    return Array.isArray(document.choices);
  },
};
