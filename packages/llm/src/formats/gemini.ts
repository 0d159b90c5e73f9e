import { deeper } from '../body-limits.js';
import { fields, isObject, items, type JsonObject, textOf } from '../json.js';
import { kindOf } from '../media/media.js';
import { NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { makeUsage, sumOfCounts } from '../usage.js';
import { type CapFields, type Format, largest, loweredCaps, withThinkingBudget } from './format.js';
import { tallyFunction, tallyOutputSchema, tallyToolCall } from './tools.js';

/** The REST API takes every name in camel case or snake case. */
function tallyPart(value: unknown, tally: Tally, depth: number): void {
  if (typeof value === 'string') tally.text(value);
  const part = fields(value);
  for (const name in part) {
    const field = fields(part[name]);
    switch (name) {
      case 'parts':
        for (const inner of items(part.parts)) tallyPart(inner, tally, deeper(depth));
        break;
      case 'inlineData':
      case 'inline_data':
      case 'fileData':
      case 'file_data':
        tally.media({ kind: kindOf(field.mimeType ?? field.mime_type), source: field.data });
        break;
      case 'functionCall':
      case 'function_call':
      case 'functionResponse':
      case 'function_response':
        tallyToolCall(field.name, field.args ?? field.response, tally, depth);
        for (const inner of items(field.parts)) tallyPart(inner, tally, deeper(depth));
        break;
      case 'thoughtSignature':
      case 'thought_signature':
        tally.encrypted(part[name]);
        break;
      case 'role':
        break;
      default:
        tally.strings(part[name], depth);
    }
  }
}

function tallyTool(tool: JsonObject, tally: Tally): void {
  for (const name in tool) {
    if (name !== 'functionDeclarations' && name !== 'function_declarations') tally.allow('hostedTool');
    else for (const declaration of items(tool[name])) tallyFunction(fields(declaration), tally);
  }
}

function tokensIn(kind: 'AUDIO' | 'IMAGE', details: unknown): unknown {
  return items(details)
    .map(fields)
    .find(({ modality }) => modality === kind)?.tokenCount;
}

/** The fee is for each distinct query. Before Gemini 3 it was for a grounded prompt, however many queries that took. */
function searchesIn({ candidates, modelVersion }: JsonObject): number {
  const queries = items(candidates).flatMap((each) => items(fields(fields(each).groundingMetadata).webSearchQueries));
  const distinct = new Set(queries.filter(Boolean)).size;
  return /gemini-[12]\./.test(textOf(modelVersion) ?? '') ? Math.min(distinct, 1) : distinct;
}

/** Every Gemini model that thinks accepts a budget of this size. */
const LEAST_THINKING = 512;

/** Whichever spelling of a field `object` uses. It is camel case if the field is not there. */
function spelling(object: JsonObject, camelCase: string, snakeCase: string): string {
  return object[camelCase] === undefined && object[snakeCase] !== undefined ? snakeCase : camelCase;
}

const CAP_FIELDS: CapFields = { standard: ['maxOutputTokens', 'max_output_tokens'], extra: [] };

function configWithCap(given: JsonObject, tokens: number): JsonObject {
  const usual = spelling(given, 'maxOutputTokens', 'max_output_tokens');
  const config = { ...given, ...loweredCaps(given, CAP_FIELDS, tokens, usual) };
  const thinkingName = spelling(config, 'thinkingConfig', 'thinking_config');
  const thinking = config[thinkingName];
  if (isObject(thinking)) {
    const budgetName = spelling(thinking, 'thinkingBudget', 'thinking_budget');
    config[thinkingName] = withThinkingBudget(thinking, budgetName, tokens, LEAST_THINKING);
  }
  return config;
}

function withGeminiCap(body: JsonObject, tokens: number): JsonObject {
  const given = ['generationConfig', 'generation_config'].filter((name) => isObject(body[name]));
  const names = given.length > 0 ? given : [spelling(body, 'generationConfig', 'generation_config')];
  return Object.fromEntries(names.map((name) => [name, configWithCap(fields(body[name]), tokens)]));
}

function geminiThinkingCap(body: JsonObject): number {
  const config = fields(body.generationConfig ?? body.generation_config);
  const thinking = fields(config.thinkingConfig ?? config.thinking_config);
  const budget = largest(thinking.thinkingBudget, thinking.thinking_budget);
  return budget === undefined ? 0 : Math.min(budget, LEAST_THINKING) + 1;
}

export const gemini: Format = {
  name: 'gemini',
  inputFields: new Set([
    'contents',
    'systemInstruction',
    'system_instruction',
    'tools',
    'generationConfig',
    'generation_config',
  ]),
  defaultFacts: NEWEST.google,
  resembles: (body) => isObject(items(body.contents)[0]) && 'parts' in fields(items(body.contents)[0]),

  tallyInput(body, tally) {
    tally.parts.request = 1;
    for (const content of [
      ...items(body.systemInstruction),
      ...items(body.system_instruction),
      ...items(body.contents),
    ]) {
      tally.parts.message++;
      tallyPart(content, tally, 0);
    }
    for (const tool of items(body.tools)) tallyTool(fields(tool), tally);
    // A `responseJsonSchema` only constrains decoding, and is not billed.
    const config = fields(body.generationConfig ?? body.generation_config);
    tallyOutputSchema({ schema: config.responseSchema ?? config.response_schema }, tally);
    tally.continues(body.cachedContent ?? body.cached_content);
  },

  outputCap(body) {
    const configs = [fields(body.generationConfig), fields(body.generation_config)];
    return {
      tokens: largest(...configs.flatMap((config) => [config.maxOutputTokens, config.max_output_tokens])),
      replies: largest(...configs.flatMap((config) => [config.candidateCount, config.candidate_count])) ?? 1,
    };
  },
  withCap: withGeminiCap,
  capsAnyModel: true,
  thinkingCap: geminiThinkingCap,

  readUsage(document, earlier) {
    const usage = fields(document.usageMetadata);
    if ((usage.promptTokenCount ?? usage.candidatesTokenCount) === undefined) return undefined;
    return makeUsage({
      model: document.modelVersion,
      tier: usage.serviceTier ?? usage.trafficType,
      id: document.responseId,
      inputTokens: sumOfCounts(usage.promptTokenCount, usage.toolUsePromptTokenCount),
      outputTokens: sumOfCounts(usage.candidatesTokenCount, usage.responseTokenCount, usage.thoughtsTokenCount),
      cacheReadTokens: usage.cachedContentTokenCount,
      cacheReadAudioTokens: tokensIn('AUDIO', usage.cacheTokensDetails),
      inputAudioTokens: tokensIn('AUDIO', usage.promptTokensDetails ?? usage.promptTokenDetails),
      inputImageTokens: tokensIn('IMAGE', usage.promptTokensDetails ?? usage.promptTokenDetails),
      outputAudioTokens: tokensIn('AUDIO', usage.candidatesTokensDetails),
      outputImageTokens: tokensIn('IMAGE', usage.candidatesTokensDetails),
      webSearches: searchesIn(document) || earlier?.webSearches,
    });
  },

  tallyOutput(document, tally) {
    for (const candidate of items(document.candidates)) {
      // The answer of a hosted tool, such as the HTML of search suggestions, is not the model's output.
      for (const part of items(fields(fields(candidate).content).parts))
        if (!fields(part).toolResponse) tallyPart(part, tally, 0);
    }
    return Array.isArray(document.candidates);
  },
};

/** Its usage, where there is any, has the same envelope. */
export const geminiEmbeddings: Format = {
  name: 'gemini-embeddings',
  inputFields: new Set(['content', 'requests']),
  defaultFacts: NEWEST.google,

  tallyInput(body, tally) {
    for (const { content, title } of [body, ...items(body.requests).map(fields)]) {
      tallyPart(content, tally, 0);
      tally.text(title);
    }
  },
};
