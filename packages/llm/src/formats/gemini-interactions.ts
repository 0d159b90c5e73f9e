import { deeper } from '../body-limits.js';
import { fields, items, type JsonObject, textOf } from '../json.js';
import { NEWEST } from '../models.js';
import type { Tally } from '../tally.js';
import { makeUsage, sumOfCounts } from '../usage.js';
import { type Format, largest } from './format.js';
import { tallyOutputSchema, tallyToolCall, tallyTools } from './tools.js';

/** Input is text, or a list of contents, turns or steps, which may hold further contents. */
function tallyItems(value: unknown, tally: Tally, depth = 0): void {
  for (const item of items(value)) {
    if (typeof item === 'string') tally.text(item);
    const { type, text, data, name, arguments: input, content, summary, result, signature } = fields(item);
    if (type === 'image' || type === 'audio' || type === 'video') tally.media({ kind: type, source: data });
    if (type === 'document') tally.media({ kind: 'file', source: data });
    if (input !== undefined) tallyToolCall(name, input, tally, depth);
    tally.text(text);
    tally.encrypted(signature);
    tally.json(result, depth);
    for (const inner of [content, summary]) if (inner) tallyItems(inner, tally, deeper(depth));
  }
}

function countIn(list: unknown, field: string, wanted: string): unknown {
  const entry: JsonObject | undefined = items(list)
    .map(fields)
    .find((each) => each[field] === wanted);
  return entry?.tokens ?? entry?.count;
}

export const geminiInteractions: Format = {
  name: 'gemini-interactions',
  inputFields: new Set(['input', 'system_instruction', 'tools', 'response_format']),
  defaultFacts: NEWEST.google,
  // Many apps have interactions of their own.
  accepts: ({ model, agent, input }) => typeof (model ?? agent) === 'string' && input !== undefined,
  modelOf: ({ model, agent }) => textOf(model ?? agent),

  tallyInput(body, tally) {
    tally.parts.request = 1;
    tallyItems([body.system_instruction, ...items(body.input)], tally);
    tallyTools(body.tools, tally);
    tallyOutputSchema(body.response_format, tally);
    tally.continues(body.previous_interaction_id ?? body.cached_content);
    if (body.agent) tally.allow('hostedTool');
  },

  outputCap: (body) => ({ tokens: largest(fields(body.generation_config).max_output_tokens), replies: 1 }),
  withCap: (body, tokens) => ({ generation_config: { ...fields(body.generation_config), max_output_tokens: tokens } }),

  readUsage(document, earlier) {
    const { id, model, service_tier, usage: given } = fields(document.interaction ?? document);
    const usage = fields(given);
    if (usage.total_input_tokens === undefined) return undefined;
    return makeUsage({
      id,
      model: model ?? earlier?.model,
      tier: service_tier,
      inputTokens: sumOfCounts(usage.total_input_tokens, usage.total_tool_use_tokens),
      outputTokens: sumOfCounts(usage.total_output_tokens, usage.total_thought_tokens),
      cacheReadTokens: usage.total_cached_tokens,
      cacheReadAudioTokens: countIn(usage.cached_tokens_by_modality, 'modality', 'audio'),
      inputAudioTokens: countIn(usage.input_tokens_by_modality, 'modality', 'audio'),
      outputAudioTokens: countIn(usage.output_tokens_by_modality, 'modality', 'audio'),
      outputImageTokens: countIn(usage.output_tokens_by_modality, 'modality', 'image'),
      webSearches: countIn(usage.grounding_tool_count, 'type', 'google_search'),
    });
  },

  tallyOutput(document, tally) {
    tallyItems(document.event_type === undefined ? document.steps : document.delta, tally);
    return (document.event_type ?? document.steps) !== undefined;
  },
};
