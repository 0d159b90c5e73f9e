import { countOf, fields, isObject, items, type JsonObject, textOf } from '../json.js';
import { NEWEST } from '../models.js';
import { makeUsage, type ReportedUsage, type Usage, type UsageReading } from '../usage.js';
import { isUnbilled } from './anthropic-refusals.js';
import { tallyContent } from './content.js';
import { type CapFields, type Format, largest, loweredCaps } from './format.js';
import { loweredThinking, openaiChat, tallyChatMessage } from './openai-chat.js';
import { tallyOutputSchema, tallyToolChoice, tallyTools } from './tools.js';
import { readUsageFields } from './usage-fields.js';

const EVENT_TYPE = /^(message_(start|delta|stop)|content_block_(start|delta|stop)|ping)$/;
const CAP_FIELDS: CapFields = { standard: ['max_tokens'], extra: ['max_completion_tokens', 'n_predict'] };
const NOTHING: Usage = { inputTokens: 0, outputTokens: 0, cacheReadTokens: 0, cacheWriteTokens: 0 };

/** Streamed figures are running totals: a later one replaces an earlier one, and a missing one changes nothing. */
function withEarlier(usage: JsonObject, earlier: ReportedUsage | undefined): JsonObject {
  if (!earlier) return usage;
  const { inputTokens = 0, outputTokens, cacheReadTokens, cacheWriteTokens } = earlier;
  return {
    ...usage,
    input_tokens: usage.input_tokens ?? inputTokens - cacheReadTokens - cacheWriteTokens,
    output_tokens: usage.output_tokens ?? outputTokens,
    cache_read_input_tokens: usage.cache_read_input_tokens ?? cacheReadTokens,
    cache_creation_input_tokens: usage.cache_creation_input_tokens ?? cacheWriteTokens,
    cache_creation: usage.cache_creation ?? { ephemeral_1h_input_tokens: earlier.cacheWrite1hTokens },
    server_tool_use: usage.server_tool_use ?? { web_search_requests: earlier.webSearches },
  };
}

function usageFrom(usage: JsonObject, message: JsonObject, earlier: ReportedUsage | undefined): UsageReading {
  // Anthropic's priority tier is capacity that has been paid for already, and has no price of its own.
  const tier = usage.speed === 'fast' ? 'fast' : usage.service_tier === 'batch' ? 'batch' : usage.speed;
  const whole = readUsageFields(withEarlier(usage, earlier), {
    id: message.id ?? earlier?.id,
    model: message.model ?? earlier?.model,
    tier: tier ?? earlier?.tier,
    region: usage.inference_geo === 'us' ? 'us' : earlier?.region,
  });
  const iterations = items(usage.iterations).map(fields);
  if (!whole) return whole;
  if (iterations.length === 0) {
    return isUnbilled([{ output_tokens: whole.outputTokens }], 0, message) ? { ...whole, billedAs: [NOTHING] } : whole;
  }

  // Compaction and advisor passes are left out of the top-level figures. An advisor is another model, at its own price.
  const passes = iterations.map((pass) => readUsageFields(pass, { model: pass.model }));
  const sumOf = (name: keyof Usage): number =>
    passes.reduce((sum, pass) => sum + Number(pass ? (pass[name] ?? 0) : Number.NaN), 0);
  const billed = passes.map((pass, index) => (isUnbilled(iterations, index, message) ? NOTHING : pass));
  const searches = whole.webSearches ? [makeUsage({ webSearches: whole.webSearches })] : [];
  return makeUsage({
    ...whole,
    inputTokens: sumOf('inputTokens'),
    outputTokens: sumOf('outputTokens'),
    cacheReadTokens: sumOf('cacheReadTokens'),
    cacheWriteTokens: sumOf('cacheWriteTokens'),
    cacheWrite1hTokens: sumOf('cacheWrite1hTokens'),
    billedAs: billed.length > 1 || billed[0] === NOTHING ? [...billed, ...searches] : undefined,
  });
}

/** Whether a message begins a turn, as opposed to answering a tool call within one. */
function beginsTurn({ role, content }: JsonObject): boolean {
  return role === 'user' && !items(content).some((block) => fields(block).type === 'tool_result');
}

function withoutThinking(message: JsonObject): JsonObject {
  const isThinking = (block: unknown): boolean => /thinking$/.test(textOf(fields(block).type) ?? '');
  return Array.isArray(message.content)
    ? { ...message, content: message.content.filter((block) => !isThinking(block)) }
    : message;
}

/** The models that are tried if the first declines. Each may have a cap and a thinking budget of its own. */
function fallbacksOf({ fallbacks }: JsonObject): readonly JsonObject[] {
  return items(fallbacks).filter(isObject);
}

function capOf(body: JsonObject): number | undefined {
  const own = countOf(body.max_tokens);
  if (own === undefined) return undefined;
  return fallbacksOf(body).reduce((most, fallback) => Math.max(most, countOf(fallback.max_tokens) ?? 0), own);
}

function fallbackWithCap(fallback: unknown, tokens: number): unknown {
  if (!isObject(fallback)) return fallback;
  const isAbove = (largest(fallback.max_tokens) ?? 0) > tokens;
  return { ...fallback, ...(isAbove && { max_tokens: tokens }), ...loweredThinking(fallback, tokens) };
}

function withCap(body: JsonObject, tokens: number): JsonObject {
  const { fallbacks } = body;
  return {
    ...loweredCaps(body, CAP_FIELDS, tokens),
    ...loweredThinking(body, tokens),
    ...(Array.isArray(fallbacks) && { fallbacks: fallbacks.map((each) => fallbackWithCap(each, tokens)) }),
  };
}

export const anthropicMessages: Format = {
  name: 'anthropic-messages',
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
    const turnStart = tally.facts.dropsThinking ? messages.findLastIndex((message) => beginsTurn(fields(message))) : 0;
    for (const [index, message] of messages.entries()) {
      tallyChatMessage(index < turnStart && isObject(message) ? withoutThinking(message) : message, tally);
    }
    tallyTools(body.tools, tally);
    tallyToolChoice(body.tool_choice, tally);
    tallyOutputSchema(fields(body.output_config).format ?? body.output_format, tally);
    if (['enabled', 'adaptive'].includes(fields(body.thinking).type as string)) tally.parts.thinking = 1;
    for (const _server of items(body.mcp_servers)) tally.allow('hostedTool');
    if (body.container) tally.allow('storedContext');
  },

  outputCap: (body) => ({ tokens: capOf(body), replies: 1 }),
  withCap,
  thinkingCap: (body) =>
    [body, ...fallbacksOf(body)].reduce((most, each) => Math.max(most, openaiChat.thinkingCap!(each)), 0),

  readUsage(document, earlier) {
    const message = document.type === 'message_start' ? fields(document.message) : document;
    const usage = fields(message.usage);
    if (!textOf(document.type)?.startsWith('message') || (usage.input_tokens ?? usage.output_tokens) === undefined)
      return undefined;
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
