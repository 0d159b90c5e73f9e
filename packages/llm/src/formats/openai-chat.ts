import { fields, isObject, items, type JsonObject, textOf } from '../json.js';
import { factsOf, NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { makeUsage, sumOfCounts } from '../usage.js';
import { MIN_STRAY_LENGTH, tallyContent } from './content.js';
import { type CapFields, capIn, type Format, largest, loweredCaps, withThinkingBudget } from './format.js';
import { tallyOutputSchema, tallyToolCall, tallyToolChoice, tallyTools } from './tools.js';
import { readUsageFields } from './usage-fields.js';

function tallyCall(call: unknown, tally: Tally): void {
  const { name, arguments: json, input } = fields(call);
  // A stream sends the name once, and the arguments in many parts.
  if (name === undefined) tally.text(json);
  else tallyToolCall(name, json ?? input, tally);
}

/** One message, or one streamed part of one. */
export function tallyChatMessage(value: unknown, tally: Tally): void {
  if (typeof value === 'string') tally.text(value);
  const message = fields(value);
  for (const name in message) {
    const field = message[name];
    if (name === 'content' || name === 'parts') {
      tallyContent(field, tally);
    } else if (name === 'role') {
      if (field === 'tool' || field === 'function') tally.parts.toolUse++;
    } else if (name === 'tool_calls') {
      for (const call of items(field)) tallyCall(fields(call).function ?? fields(call).custom, tally);
    } else if (name === 'function_call') {
      tallyCall(field, tally);
    } else if (name === 'images') {
      for (const source of items(field)) tally.media({ kind: 'image', source });
    } else if (
      name === 'name' ||
      name === 'refusal' ||
      name === 'thinking' ||
      name === 'reasoning' ||
      name === 'reasoning_content'
    ) {
      tally.text(field);
    } else if (name !== 'reasoning_details') {
      tally.strings(field, 0, MIN_STRAY_LENGTH);
    }
  }
}

/** Claude's thinking budget is at least this, and has to be below the cap. */
export const LEAST_CLAUDE_THINKING = 1024;

/** llama.cpp goes by `n_predict` first. */
const CAP_FIELDS: CapFields = { standard: ['max_tokens', 'max_completion_tokens'], extra: ['n_predict'] };

function withChatCap(body: JsonObject, tokens: number, model: string | undefined): JsonObject {
  // OpenAI's reasoning models reject `max_tokens`, and a name that tells nothing may be a deployment of one. The servers
  // of other models may know only that field.
  const usual =
    (factsOf(model) ?? NEWEST.openai).family === NEWEST.openai.family ? 'max_completion_tokens' : 'max_tokens';
  return { ...loweredCaps(body, CAP_FIELDS, tokens, usual), ...loweredThinking(body, tokens) };
}

/** The fields that fit a thinking budget inside a cap of `tokens`. */
export function loweredThinking(body: JsonObject, tokens: number): JsonObject {
  const changes: Record<string, unknown> = {};
  // Gateways take Claude's thinking budget in one of these two places.
  const { thinking, reasoning } = body;
  if (isObject(thinking))
    changes.thinking = withThinkingBudget(thinking, 'budget_tokens', tokens, LEAST_CLAUDE_THINKING);
  if (isObject(reasoning))
    changes.reasoning = withThinkingBudget(reasoning, 'max_tokens', tokens, LEAST_CLAUDE_THINKING);
  return changes;
}

/** Whether a request that has one of the fields for reasoning turns it on. */
function thinksOnRequest({ reasoning, reasoning_effort, thinking }: JsonObject): boolean {
  const { effort = reasoning_effort, enabled } = fields(reasoning);
  return effort !== 'none' && enabled !== false && fields(thinking).type !== 'disabled';
}

function chatThinkingCap({ model, thinking, reasoning, reasoning_effort }: JsonObject): number {
  // A gateway turns an effort into a thinking budget for Claude.
  const hasEffort = Boolean(reasoning ?? reasoning_effort) && /claude/i.test(textOf(model) ?? '');
  const hasBudget = largest(fields(thinking).budget_tokens, fields(reasoning).max_tokens) !== undefined;
  return hasEffort || hasBudget ? LEAST_CLAUDE_THINKING + 1 : 0;
}

/** Chat Completions. Its usage envelope also serves Completions and Embeddings. */
export const openaiChat: Format = {
  name: 'openai-chat',
  inputFields: new Set(['messages', 'tools', 'functions', 'response_format']),
  defaultFacts: NEWEST.openai,
  resembles: (body) => Array.isArray(body.messages),

  tallyInput(body, tally) {
    const messages = items(body.messages);
    tally.parts.request = 1;
    tally.parts.message = messages.length;
    for (const message of messages) tallyChatMessage(message, tally);
    tallyTools(body.tools, tally);
    tallyTools(body.functions, tally);
    if (tally.facts.family === NEWEST.openai.family) tally.parts.extraToolPrompt += tally.parts.toolPrompt;
    tallyToolChoice(body.tool_choice, tally);
    tallyOutputSchema(fields(body.response_format).json_schema, tally);
    if (body.reasoning ?? body.reasoning_effort ?? body.thinking) tally.parts.thinking = Number(thinksOnRequest(body));
    if (body.web_search_options) tally.allow('webSearch');
  },

  outputCap: (body) => ({ tokens: capIn(body, CAP_FIELDS), replies: largest(body.n) ?? 1 }),
  withCap: withChatCap,
  capsAnyModel: true,
  thinkingCap: chatThinkingCap,

  readUsage(document) {
    const { id, model, service_tier: tier } = document;
    const usage = fields(document.usage ?? fields(document.x_groq).usage);
    if (usage.prompt_tokens !== undefined) return readUsageFields(usage, { id, model, tier });
    // A stream from llama.cpp has only its timings, unless it was asked for usage.
    const { prompt_n, predicted_n: outputTokens, cache_n: cacheReadTokens } = fields(document.timings);
    if (outputTokens === undefined) return undefined;
    return makeUsage({ id, model, inputTokens: sumOfCounts(prompt_n, cacheReadTokens), outputTokens, cacheReadTokens });
  },

  tallyOutput(document, tally) {
    for (const choice of items(document.choices)) {
      const { delta, message, text } = fields(choice);
      tallyChatMessage(delta ?? message ?? text, tally);
    }
    return Array.isArray(document.choices);
  },
};
