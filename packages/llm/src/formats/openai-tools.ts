/** The fees for the tools that OpenAI runs in a Responses call. */

import { fields, items, type JsonObject, textOf } from '../json.js';
import { limitsOf } from '../model-limits.js';
import { makeUsage, type Usage, type UsageReading } from '../usage.js';
import { readUsageFields } from './usage-fields.js';

/** The same tool also opens and reads pages, for which there is no fee. */
function isSearch({ type, action }: JsonObject): boolean {
  return type === 'web_search_call' && (fields(action).type ?? 'search') === 'search';
}

function isFileSearch({ type }: JsonObject): boolean {
  return type === 'file_search_call';
}

function isImage({ type, status }: JsonObject): boolean {
  return type === 'image_generation_call' && status !== 'failed';
}

function usesContainer({ type }: JsonObject): boolean {
  return type === 'code_interpreter_call' || type === 'shell_call';
}

/** Whether an item of a reply's `output` is a tool call that can have a fee. Its `type` alone reads as the same call. */
export function isHostedCall(item: JsonObject): boolean {
  return isSearch(item) || isFileSearch(item) || isImage(item) || usesContainer(item);
}

/** The size of the container that a tool starts by itself. One that the app made outlives the reply, and counts as 0. */
function gigabytesOf({ container, environment }: JsonObject): number {
  const { type, memory_limit: size } = fields(container ?? environment);
  return type === 'auto' || type === 'container_auto' ? Number.parseInt(textOf(size) ?? '', 10) || 1 : 0;
}

/** The counts of a reply that have fees. A reply repeats its request's `tools`, whose settings change those fees. */
export function toolCounts(response: JsonObject): { [Name in keyof Usage]?: unknown } {
  const output = items(response.output).map(fields);
  const tools = items(response.tools).map(fields);
  const searches = fields(fields(response.tool_usage).web_search).num_requests ?? output.filter(isSearch).length;
  const isPreview = tools.some(({ type }) => textOf(type)?.startsWith('web_search_preview'));
  const containerCalls = output.filter(usesContainer).map(({ type }) => type);
  const containerTools = tools.filter(({ type }) => containerCalls.includes(`${textOf(type)}_call`));
  return {
    ...(searches !== 0 && { webSearches: searches }),
    // The preview tool costs more only on models that do not reason.
    previewSearches: isPreview && !limitsOf(textOf(response.model)).reasonsUnseen ? searches : 0,
    fileSearches: output.filter(isFileSearch).length,
    containerGigabytes: containerTools.reduce((sum, tool) => sum + gigabytesOf(tool), 0),
  };
}

/** The tool that makes images is billed apart from the reply's usage, at the price of its own model. */
export function imageToolUsage(response: JsonObject): UsageReading {
  const images = items(response.output).map(fields).filter(isImage).length;
  const tokens = fields(fields(response.tool_usage).image_gen);
  if (images === 0 && !tokens.output_tokens) return undefined;
  const tool = items(response.tools)
    .map(fields)
    .find(({ type }) => type === 'image_generation');
  const model = tool?.model ?? 'gpt-image-1';
  return tokens.output_tokens ? readUsageFields(tokens, { model }) : makeUsage({ model, images });
}
