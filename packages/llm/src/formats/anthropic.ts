import { countOf, fields, items, type JsonObject, textOf } from '../json.js';
import { NEWEST } from '../models.js';
import { makeUsage, type Usage } from '../usage.js';
import { tallyContent } from './content.js';
import type { Format } from './format.js';
import { openaiChat, tallyChatMessage } from './openai-chat.js';
import { tallyOutputSchema, tallyToolChoice, tallyTools } from './tools.js';

const EVENT_TYPE = /^(message_(start|delta|stop)|content_block_(start|delta|stop)|ping)$/;

/** Streamed figures are running totals: a later one replaces an earlier one, and a missing one changes nothing. */
function usageFrom(usage: JsonObject, message: JsonObject, earlier: Usage | undefined): Usage {
  // Compaction and advisor passes are left out of the top-level figures.
  const passes = items(usage.iterations).length > 0 ? items(usage.iterations).map(fields) : [usage];
  const total = (read: (pass: JsonObject) => unknown): number | undefined => {
    const counts = passes.map((pass) => countOf(read(pass))).filter((count) => count !== undefined);
    return counts.length === 0 ? undefined : counts.reduce((sum, count) => sum + count);
  };
  const read = total((pass) => pass.cache_read_input_tokens) ?? earlier?.cacheReadTokens ?? 0;
  const written = total((pass) => pass.cache_creation_input_tokens) ?? earlier?.cacheWriteTokens ?? 0;
  const earlierUncached = earlier ? earlier.inputTokens - earlier.cacheReadTokens - earlier.cacheWriteTokens : 0;
  return makeUsage(textOf(message.model) ?? earlier?.model, {
    id: message.id ?? earlier?.id,
    inputTokens: (total((pass) => pass.input_tokens) ?? earlierUncached) + read + written,
    outputTokens: total((pass) => pass.output_tokens) ?? earlier?.outputTokens,
    cacheReadTokens: read,
    cacheWriteTokens: written,
    cacheWrite1hTokens:
      total((pass) => fields(pass.cache_creation).ephemeral_1h_input_tokens) ?? earlier?.cacheWrite1hTokens,
    webSearches: fields(usage.server_tool_use).web_search_requests ?? earlier?.webSearches,
  });
}

export const anthropicMessages: Format = {
  name: 'anthropic-messages',
  path: /\/messages(\/count_tokens)?$|:(stream)?rawpredict$/,
  inputFields: new Set(['messages', 'system', 'tools', 'output_config', 'output_format']),
  defaultFacts: NEWEST.anthropic,

  resembles: ({ messages, model, system, max_tokens, anthropic_version, max_completion_tokens, n, response_format }) =>
    Array.isArray(messages) &&
    max_tokens !== undefined &&
    (max_completion_tokens ?? n ?? response_format) === undefined &&
    ((system ?? anthropic_version) !== undefined || textOf(model)?.toLowerCase().startsWith('claude') === true),

  tallyInput(body, tally) {
    const messages = items(body.messages);
    tally.parts.request = 1;
    tally.parts.message = messages.length;
    tallyContent(body.system, tally);
    for (const message of messages) tallyChatMessage(message, tally);
    tallyTools(body.tools, tally);
    tallyToolChoice(body.tool_choice, tally);
    tallyOutputSchema(fields(body.output_config).format ?? body.output_format, tally);
    if (['enabled', 'adaptive'].includes(fields(body.thinking).type as string)) tally.parts.thinking = 1;
    for (const _server of items(body.mcp_servers)) tally.allow('hostedTool');
    if (body.container) tally.allow('storedContext');
  },

  outputCap: (body) => ({ tokens: countOf(body.max_tokens), replies: 1 }),
  withCap: openaiChat.withCap,
  thinkingCap: openaiChat.thinkingCap,

  readUsage(document, earlier) {
    const message = document.type === 'message_start' ? fields(document.message) : document;
    const usage = fields(message.usage);
    // The Responses API has the same two names, but counts cached tokens inside `input_tokens`.
    const isAnthropic = textOf(document.type)?.startsWith('message') || 'cache_read_input_tokens' in usage;
    if (!isAnthropic || countOf(usage.input_tokens ?? usage.output_tokens) === undefined) return undefined;
    return usageFrom(usage, message, earlier);
  },

  tallyOutput(document, tally) {
    const { text, thinking, partial_json } = fields(document.delta);
    if (document.type === 'message') tallyContent(document.content, tally);
    else if (EVENT_TYPE.test(textOf(document.type) ?? '')) tally.text(text ?? thinking ?? partial_json);
    else return false;
    return true;
  },
};
