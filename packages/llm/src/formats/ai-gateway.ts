/** The AI SDK's gateway, which is its default provider. A body has the SDK's own call options, and a header names the model. */

import { fields, isObject, items, type JsonObject, textOf } from '../json.js';
import { kindOf } from '../media/media.js';
import { NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { makeUsage } from '../usage.js';
import { gatewayCost, readSdkResult } from './ai-sdk-usage.js';
import { transcription } from './audio.js';
import { type Format, largest, withThinkingBudget } from './format.js';
import { images, videos } from './images.js';
import { LEAST_CLAUDE_THINKING } from './openai-chat.js';
import { rerank } from './rerank.js';
import { tallyOutputSchema, tallyToolCall, tallyToolChoice, tallyTools } from './tools.js';

const COMMON = { name: 'ai-gateway', modelHeader: 'ai-model-id' } as const;

/** The events of a stream. Other APIs use some of the SDK's shorter names, so those are left out. */
const EVENT_TYPE = /^((text|reasoning|tool-input)-(start|delta|end)|stream-start|response-metadata|tool-call|finish)$/;

function tallyCacheControl({ providerOptions }: JsonObject, tally: Tally): void {
  const { cacheControl, cache_control } = fields(fields(providerOptions).anthropic);
  tally.cacheControl(cacheControl ?? cache_control);
}

/** Text, or a file in a message or in a tool's result. */
function tallyPiece({ type, text, data, url, mediaType }: JsonObject, tally: Tally): void {
  tally.text(text);
  if (!/^(file|image|media)/.test(textOf(type) ?? '')) return;
  tally.media({ kind: kindOf(mediaType ?? type), source: data ?? url });
}

function tallyParts(content: unknown, tally: Tally): void {
  tally.text(content);
  for (const part of items(content).map(fields)) {
    tallyCacheControl(part, tally);
    tally.encrypted(fields(fields(part.providerOptions).openai).reasoningEncryptedContent);
    if (part.type === 'tool-call') {
      tallyToolCall(part.toolName, part.input, tally);
    } else if (part.type === 'tool-result') {
      const { type, value } = fields(part.output);
      tally.parts.toolUse++;
      if (type === 'content') for (const piece of items(value)) tallyPiece(fields(piece), tally);
      else tally.json(value);
    } else {
      tallyPiece(part, tally);
    }
  }
}

/** A tool in Anthropic's spelling. One that a provider defines has an id such as `openai.web_search`. */
function asAnthropicTool({ type, id, name, description, inputSchema }: JsonObject): JsonObject {
  return type === 'function'
    ? { name, description, input_schema: inputSchema }
    : { type: textOf(id)?.split('.')[1] ?? '' };
}

/** The SDK gives Claude this budget on top of `maxOutputTokens`. */
function thinkingBudgetOf({ providerOptions }: JsonObject): number {
  const { type, budgetTokens } = fields(fields(fields(providerOptions).anthropic).thinking);
  return type === 'enabled' ? (largest(budgetTokens) ?? LEAST_CLAUDE_THINKING) : 0;
}

function withCap(body: JsonObject, tokens: number): JsonObject {
  if (thinkingBudgetOf(body) === 0) return { maxOutputTokens: tokens };
  const options = fields(body.providerOptions);
  const anthropic = fields(options.anthropic);
  const thinking = withThinkingBudget(fields(anthropic.thinking), 'budgetTokens', tokens, LEAST_CLAUDE_THINKING);
  const providerOptions = { ...options, anthropic: { ...anthropic, thinking } };
  const forAnswer = Math.max(tokens - thinkingBudgetOf({ providerOptions }), 1);
  return { maxOutputTokens: Math.min(forAnswer, largest(body.maxOutputTokens) ?? Infinity), providerOptions };
}

/** It reads the replies of the gateway's other endpoints too. */
export const gatewayLanguage: Format = {
  ...COMMON,
  modelHeader: 'ai-language-model-id',
  streamHeader: 'ai-language-model-streaming',
  // The SDK repeats the request's headers in its body, but no model reads them.
  inputFields: new Set(['prompt', 'tools', 'responseFormat', 'headers']),
  defaultFacts: NEWEST.openai,
  accepts: ({ prompt }) => Array.isArray(prompt),

  tallyInput(body, tally) {
    const messages = items(body.prompt).map(fields);
    const tools = items(body.tools).map(fields);
    const { openai, gateway } = fields(body.providerOptions);
    tally.parts.request = 1;
    tally.parts.message = messages.length;
    for (const message of messages) tallyParts(message.content, tally);
    tallyTools(tools.map(asAnthropicTool), tally);
    tallyToolChoice(body.toolChoice, tally);
    tallyOutputSchema(body.responseFormat, tally);
    for (const each of [body, ...messages, ...tools]) tallyCacheControl(each, tally);
    if (fields(gateway).caching === 'auto') tally.cacheControl({});
    tally.continues(fields(openai).previousResponseId);
    if (thinkingBudgetOf(body) > 0) tally.parts.thinking = 1;
  },

  outputCap(body) {
    const stated = largest(body.maxOutputTokens);
    return { tokens: stated && stated + thinkingBudgetOf(body), replies: 1 };
  },
  withCap,
  capsAnyModel: true,
  thinkingCap: (body) => (thinkingBudgetOf(body) > 0 ? LEAST_CLAUDE_THINKING + 1 : 0),

  readUsage(document) {
    const { usage, providerMetadata } = document;
    if ('finishReason' in document) return isObject(usage) ? readSdkResult(document) : undefined;
    const usd = gatewayCost(providerMetadata);
    const { tokens } = fields(usage);
    if ('embeddings' in document && typeof tokens === 'number') return makeUsage({ inputTokens: tokens, usd });
    const isMedia = ['images', 'videos', 'audio', 'ranking', 'text'].some((name) => name in document);
    return isMedia && usd !== undefined ? (readSdkResult(document) ?? makeUsage({ usd })) : undefined;
  },

  tallyOutput(document, tally) {
    const { type, content, delta } = document;
    if ('finishReason' in document && Array.isArray(content)) tallyParts(content, tally);
    else if (EVENT_TYPE.test(textOf(type) ?? '')) tally.text(delta);
    else return false;
    return true;
  },
};

export const gatewayEmbedding: Format = {
  ...COMMON,
  inputFields: new Set(['values', 'input']),
  defaultFacts: NEWEST.embedding,
  tallyInput: ({ values, input }, tally) => tally.strings([values, input]),
};

/** The SDK wraps the documents as `{ type, values }`. */
const unwrapped = ({ query, documents }: JsonObject): JsonObject => ({ query, documents: fields(documents).values });

export const gatewayReranking: Format = {
  ...rerank,
  ...COMMON,
  tallyInput: (body, tally) => rerank.tallyInput(unwrapped(body), tally),
  units: (body, model, upload) => rerank.units!(unwrapped(body), model, upload),
};

export const gatewayImage: Format = { ...images, ...COMMON, inputFields: new Set(['prompt', 'files', 'mask']) };

export const gatewayVideo: Format = {
  ...videos,
  ...COMMON,
  inputFields: new Set(['prompt', 'image', 'frameImages', 'inputReferences']),
  accepts: ({ n }) => n !== undefined,
  units: (body, model, upload) => ({
    videoSeconds: videos.units!(body, model, upload)!.videoSeconds! * (largest(body.n) ?? 1),
  }),
};

export const gatewaySpeech: Format = {
  ...COMMON,
  inputFields: new Set(['text', 'instructions']),
  defaultFacts: NEWEST.embedding,
  tallyInput: ({ text, instructions }, tally) => tally.strings([text, instructions]),
  units: ({ text }) => ({ characters: textOf(text)?.length }),
};

export const gatewayTranscription: Format = {
  ...COMMON,
  inputFields: new Set(['audio']),
  defaultFacts: NEWEST.embedding,
  tallyInput() {},
  units(body, model) {
    const file = Buffer.from(textOf(body.audio) ?? '', 'base64');
    return transcription.units!(body, model, { bytes: file.length, file });
  },
};
