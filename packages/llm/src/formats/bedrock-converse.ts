import { deeper } from '../body-limits.js';
import { fields, isObject, items, type JsonObject } from '../json.js';
import { NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { type CapFields, capIn, type Format, loweredCaps, withThinkingBudget } from './format.js';
import { LEAST_CLAUDE_THINKING } from './openai-chat.js';
import { tallyFunction, tallyToolCall } from './tools.js';
import { readUsageFields } from './usage-fields.js';

/** Each block has one field, whose name is its kind. */
function tallyBlocks(blocks: unknown, tally: Tally, depth = 0): void {
  for (const block of items(blocks)) {
    if (typeof block === 'string') tally.text(block);
    for (const [kind, value] of Object.entries(fields(block))) {
      const { source, name, input, content, reasoningText, redactedContent, ttl } = fields(value);
      if (kind === 'image' || kind === 'video' || kind === 'audio') tally.media({ kind, source: fields(source).bytes });
      else if (kind === 'document') tallyDocument(fields(source), tally);
      else if (kind === 'toolUse') tallyToolCall(name, input, tally, depth);
      else if (kind === 'cachePoint') tally.cacheControl({ ttl });
      else if (kind === 'json') tally.json(value, depth);
      else if (kind === 'toolResult') {
        tally.parts.toolUse++;
        tallyBlocks(content, tally, deeper(depth));
      } else if (kind === 'reasoningContent') {
        tally.text(fields(reasoningText ?? value).text);
        tally.encrypted(redactedContent);
      } else tally.strings(value, depth);
    }
  }
}

function tallyDocument({ bytes, text, content }: JsonObject, tally: Tally): void {
  if ((text ?? content) === undefined) tally.media({ kind: 'file', source: bytes });
  else tally.strings([text, content]);
}

function tallyToolConfig({ tools, toolChoice }: JsonObject, tally: Tally): void {
  for (const { toolSpec, systemTool, cachePoint } of items(tools).map(fields)) {
    if (isObject(toolSpec)) tallyFunction({ ...toolSpec, parameters: fields(toolSpec.inputSchema).json }, tally);
    if (systemTool) tally.allow('hostedTool');
    tally.cacheControl(cachePoint);
  }
  if (fields(toolChoice).any ?? fields(toolChoice).tool) tally.parts.forcedTool = tally.parts.toolPrompt;
}

const thinkingOf = (body: JsonObject): JsonObject => fields(fields(body.additionalModelRequestFields).thinking);

/** Reads and writes a cap that has these names in `inferenceConfig`. */
export function cappedBy(names: CapFields): Pick<Format, 'outputCap' | 'withCap'> {
  return {
    outputCap: (body) => ({ tokens: capIn(fields(body.inferenceConfig), names), replies: 1 }),
    withCap(body, tokens) {
      const config = fields(body.inferenceConfig);
      const inferenceConfig = { ...config, ...loweredCaps(config, names, tokens) };
      if (!thinkingOf(body).budget_tokens) return { inferenceConfig };
      const thinking = withThinkingBudget(thinkingOf(body), 'budget_tokens', tokens, LEAST_CLAUDE_THINKING);
      return {
        inferenceConfig,
        additionalModelRequestFields: { ...fields(body.additionalModelRequestFields), thinking },
      };
    },
  };
}

/** Amazon Bedrock's one API for all its models. */
export const bedrockConverse: Format = {
  name: 'bedrock-converse',
  inputFields: new Set(['messages', 'system', 'toolConfig', 'outputConfig', 'promptVariables']),
  defaultFacts: NEWEST.open,

  tallyInput(body, tally) {
    const messages = items(body.messages).map(fields);
    tally.parts.request = 1;
    tally.parts.message = messages.length;
    tallyBlocks(body.system, tally);
    for (const { content } of messages) tallyBlocks(content, tally);
    tallyToolConfig(fields(body.toolConfig), tally);
    tally.strings([body.outputConfig, body.promptVariables]);
    if (body.outputConfig) tally.parts.schemaPrompt = 1;
    if (['enabled', 'adaptive'].includes(thinkingOf(body).type as string)) tally.parts.thinking = 1;
  },

  ...cappedBy({ standard: ['maxTokens'], extra: ['max_new_tokens'] }),
  thinkingCap: (body) => (thinkingOf(body).budget_tokens ? LEAST_CLAUDE_THINKING + 1 : 0),

  readUsage(document) {
    // A stream's last event is wrapped in `metadata`. In a whole reply, that field may be the client's own, echoed.
    const { usage, serviceTier } = fields('usage' in document ? document : document.metadata);
    return fields(usage).inputTokens === undefined
      ? undefined
      : readUsageFields(fields(usage), { tier: fields(serviceTier).type });
  },

  tallyOutput(document, tally) {
    const { delta, contentBlockIndex } = fields(document.contentBlockDelta ?? document);
    const { message } = fields(document.output);
    if (contentBlockIndex !== undefined) tallyBlocks(delta, tally);
    else if (message) tallyBlocks(fields(message).content, tally);
    // Every event of a stream is padded with `p`, which is not output.
    return (contentBlockIndex ?? message ?? document.p) !== undefined;
  },
};
