import { fields, items, type JsonObject, textOf } from '../json.js';
import { NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { makeUsage, type UsageReading } from '../usage.js';
import { tallyContent } from './content.js';
import { type Format, largest } from './format.js';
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

/** The same tool also opens and reads pages, for which there is no fee. */
function isSearch(item: unknown): boolean {
  const { type, action } = fields(item);
  return type === 'web_search_call' && (fields(action).type ?? 'search') === 'search';
}

function isFileSearch({ type }: JsonObject): boolean {
  return type === 'file_search_call';
}

function isImage({ type, status }: JsonObject): boolean {
  return type === 'image_generation_call' && status !== 'failed';
}

/** Whether an item of a reply's `output` is a tool call with a fee. Its `type` alone then reads as the same call. */
export function hasFee(item: JsonObject): boolean {
  return isSearch(item) || isFileSearch(item) || isImage(item);
}

/** The tool that makes images is billed apart from the reply's usage, at the price of its own model. */
function imageToolUsage(response: JsonObject, output: readonly JsonObject[]): UsageReading {
  const images = output.filter(isImage).length;
  const tokens = fields(fields(response.tool_usage).image_gen);
  if (images === 0 && !tokens.output_tokens) return undefined;
  const tool = items(response.tools)
    .map(fields)
    .find(({ type }) => type === 'image_generation');
  const model = tool?.model ?? 'gpt-image-1';
  return tokens.output_tokens ? readUsageFields(tokens, { model }) : makeUsage({ model, images });
}

export const openaiResponses: Format = {
  name: 'openai-responses',
  path: /\/responses(\/compact)?$/,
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

  /** It is the last format to be asked, and so also reads the usage of images, rerankers and other replies. */
  readUsage(document) {
    const response = textOf(document.type)?.startsWith('response.') ? fields(document.response) : document;
    const { id, model, service_tier: tier } = response;
    const output = items(response.output).map(fields);
    const searches = fields(fields(response.tool_usage).web_search).num_requests ?? output.filter(isSearch).length;
    const fileSearches = output.filter(isFileSearch).length;
    const usage = readUsageFields(fields(response.usage), {
      id,
      model,
      tier,
      fileSearches,
      ...(searches !== 0 && { webSearches: searches }),
    });
    const imageTool = usage && imageToolUsage(response, output);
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
