import { fields, isObject, items, textOf } from '../json.js';
import { NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { makeUsage } from '../usage.js';
import { tallyContent } from './content.js';
import { type Format, largest } from './format.js';
import { imageToolUsage, toolCounts } from './openai-tools.js';
import { tallyOutputSchema, tallyToolCall, tallyToolChoice, tallyTools } from './tools.js';
import { readUsageFields } from './usage-fields.js';

function tallyItem(value: unknown, tally: Tally): void {
  if (typeof value === 'string') {
    tally.parts.message++;
    tally.text(value);
    return;
  }
  const { tools, output, arguments: json, summary, result, ...rest } = fields(value);
  tally.parts.message++;
  if (rest.type === 'item_reference') tally.allow('storedContext');
  if (json !== undefined) tallyToolCall(rest.name, json, tally);
  if (output !== undefined) tally.parts.toolUse++;
  if (tools !== undefined) tally.parts.extraToolPrompt++;
  if (result) tally.media({ kind: 'image', source: result });
  tallyTools(tools, tally);
  for (const content of [output, summary, rest]) tallyContent(content, tally);
}

export const openaiResponses: Format = {
  name: 'openai-responses',
  inputFields: new Set(['input', 'instructions', 'tools', 'text', 'prompt', 'previous_response_id', 'conversation']),
  defaultFacts: NEWEST.openai,
  resembles: ({ model, input }) => typeof model === 'string' && (typeof input === 'string' || Array.isArray(input)),

  tallyInput(body, tally) {
    tally.parts.request = 1;
    for (const item of items(body.instructions || undefined)) tallyItem(item, tally);
    for (const item of items(body.input)) tallyItem(item, tally);
    tallyTools(body.tools, tally);
    tallyToolChoice(body.tool_choice, tally);
    tallyOutputSchema(fields(body.text).format, tally);
    if (typeof body.text === 'string') tally.text(body.text);
    tallyContent(
      typeof body.prompt === 'string' ? body.prompt : Object.values(fields(fields(body.prompt).variables)),
      tally,
    );
    tally.continues(body.previous_response_id);
    if (body.conversation || body.prompt) tally.allow('storedContext');
  },

  outputCap: (body) => ({ tokens: largest(body.max_output_tokens), replies: 1 }),
  withCap: (_body, tokens) => ({ max_output_tokens: tokens }),
  capsAnyModel: true,

  /** It is the last format to be asked, and so also reads the usage of images, rerankers and other replies. */
  readUsage(document) {
    const response = textOf(document.type)?.startsWith('response.') ? fields(document.response) : document;
    const { id, model, service_tier: tier } = response;
    if (!isObject(response.usage)) return undefined;
    const usage = readUsageFields(response.usage, { id, model, tier, ...toolCounts(response) });
    const imageTool = usage && imageToolUsage(response);
    return imageTool ? makeUsage({ ...usage, billedAs: [usage, imageTool] }) : usage;
  },

  tallyOutput(document, tally) {
    if (document.object === 'response') {
      for (const item of items(document.output)) tallyItem(item, tally);
      return true;
    }
    // Other events repeat what the deltas said.
    const type = textOf(document.type) ?? '';
    if (type.startsWith('response.') && type.endsWith('.delta') && !type.includes('audio')) tally.text(document.delta);
    return type.startsWith('response.');
  },
};

/** Compaction takes the input of a response and makes text, but it has no field for a cap. */
export const openaiCompaction: Format = {
  name: openaiResponses.name,
  inputFields: openaiResponses.inputFields,
  defaultFacts: openaiResponses.defaultFacts,
  tallyInput: openaiResponses.tallyInput,
  outputCap: () => ({ tokens: undefined, replies: 1 }),
};
