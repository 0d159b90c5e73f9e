import { fields, isObject, items, type JsonObject } from '../json.js';
import { NEWEST } from '../models.js';
import { makeUsage, type ReportedUsage, reportedCount, sumOfCounts, tierOf, type UsageReading } from '../usage.js';
import { anthropicMessages } from './anthropic.js';
import { bedrockConverse, cappedBy } from './bedrock-converse.js';
import { type Format, largest, NO_OUTPUT } from './format.js';
import { openaiChat } from './openai-chat.js';
import { tallyUnknown } from './unknown.js';

const MAKES_IMAGES = /canvas|image-generator|stability\./i;
const MAKES_NO_TEXT = /embed|rerank/i;
/** Each maker has its own name for the cap of a plain prompt. Titan's is inside `textGenerationConfig`. */
const CAP_FIELDS = ['max_tokens', 'max_tokens_to_sample', 'max_gen_len', 'maxTokens'];
const PROMPT_FIELDS = [
  'prompt',
  'inputText',
  'message',
  'chat_history',
  'texts',
  'query',
  'documents',
  'singleEmbeddingParams',
  'inputImage',
  'images',
];

/** Nova's own body is like that of Converse, but has a second name for its cap. */
const nova: Format = { ...bedrockConverse, ...cappedBy({ standard: ['maxTokens', 'max_new_tokens'], extra: [] }) };

/** The format of a body that has messages. */
function chatFormatOf(body: JsonObject): Format | undefined {
  if (!Array.isArray(body.messages)) return undefined;
  if (body.anthropic_version) return anthropicMessages;
  const isNova = (body.schemaVersion ?? body.inferenceConfig ?? body.toolConfig) !== undefined;
  return isNova ? nova : openaiChat;
}

/** Bedrock's own counts, which stand in place of the model's. They leave cached tokens out of the input. */
function withBedrocksCounts(
  counts: Record<'input' | 'output' | 'read' | 'written', unknown>,
  earlier: ReportedUsage | undefined,
): UsageReading {
  if (counts.input === undefined || counts.input === null) return undefined;
  const cacheReadTokens = counts.read ?? earlier?.cacheReadTokens;
  const cacheWriteTokens = counts.written ?? earlier?.cacheWriteTokens;
  const inputTokens = sumOfCounts(counts.input, cacheReadTokens, cacheWriteTokens);
  return makeUsage({
    ...earlier,
    inputTokens,
    outputTokens: counts.output ?? earlier?.outputTokens,
    cacheReadTokens,
    cacheWriteTokens,
  });
}

/** For several families of models, a whole reply has its counts only in its headers. */
export function usageInHeaders(header: (name: string) => unknown, inBody: ReportedUsage | undefined): UsageReading {
  const count = (kind: string): unknown => header(`x-amzn-bedrock-${kind}-token-count`);
  const input = count('input');
  const usage =
    input === undefined || input === null
      ? inBody
      : withBedrocksCounts(
          { input, output: count('output'), read: count('cache-read-input'), written: count('cache-write-input') },
          inBody,
        );
  const tier = tierOf(header('x-amzn-bedrock-service-tier'));
  return usage && tier ? { ...usage, tier } : usage;
}

/** Bedrock's InvokeModel, which takes each model's own body. */
export const bedrockInvoke: Format = {
  name: 'bedrock-invoke',
  inputFields: new Set([
    ...anthropicMessages.inputFields,
    ...bedrockConverse.inputFields,
    ...openaiChat.inputFields,
    ...PROMPT_FIELDS,
  ]),
  defaultFacts: NEWEST.open,
  accepts: () => true,

  tallyInput(body, tally) {
    chatFormatOf(body)?.tallyInput(body, tally);
    const { inputImage, images, singleEmbeddingParams } = body;
    const { text, image } = fields(singleEmbeddingParams);
    for (const source of [...items(inputImage), ...items(images), ...items(fields(fields(image).source).bytes)]) {
      tally.media({ kind: 'image', source });
    }
    const { prompt, inputText, message, chat_history, texts, query, documents } = body;
    tallyUnknown(
      [prompt, inputText, message, chat_history, texts, query, documents, fields(text).value],
      tally,
      0,
      new Set(),
    );
  },

  units(body, model = '') {
    if (/rerank/i.test(model)) return { rerankSearches: 1 };
    return MAKES_IMAGES.test(model)
      ? { images: largest(fields(body.imageGenerationConfig).numberOfImages) ?? 1 }
      : undefined;
  },

  outputCap(body, model = '') {
    if (MAKES_NO_TEXT.test(model) || MAKES_IMAGES.test(model)) return NO_OUTPUT;
    const caps = [...CAP_FIELDS.map((name) => body[name]), fields(body.textGenerationConfig).maxTokenCount];
    return chatFormatOf(body)?.outputCap?.(body, model) ?? { tokens: largest(...caps), replies: 1 };
  },

  withCap(body, tokens, model) {
    const chatFormat = chatFormatOf(body);
    if (chatFormat) return chatFormat.withCap!(body, tokens, model);
    const config = body.textGenerationConfig;
    if (isObject(config)) return { textGenerationConfig: { ...config, maxTokenCount: tokens } };
    return Object.fromEntries(CAP_FIELDS.filter((name) => body[name]).map((name) => [name, tokens]));
  },

  thinkingCap: (body) => chatFormatOf(body)?.thinkingCap?.(body) ?? 0,

  readUsage(document, earlier) {
    const metrics = fields(document['amazon-bedrock-invocationMetrics']);
    const inTitans = items(document.results).map((result) => reportedCount(fields(result).tokenCount) ?? 0);
    return withBedrocksCounts(
      {
        input: metrics.inputTokenCount ?? document.inputTextTokenCount ?? document.prompt_token_count,
        output:
          metrics.outputTokenCount ??
          document.generation_token_count ??
          inTitans.reduce((sum, count) => sum + count, 0),
        read: metrics.cacheReadInputTokenCount,
        written: metrics.cacheWriteInputTokenCount,
      },
      earlier,
    );
  },
};
