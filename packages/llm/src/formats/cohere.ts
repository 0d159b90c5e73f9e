import { fields, isObject, items, textOf } from '../json.js';
import { NEWEST } from '../models.js';
import { makeUsage, reportedCount, sumOfCounts } from '../usage.js';
import { type Format, largest } from './format.js';
import { openaiChat, tallyChatMessage } from './openai-chat.js';
import { tallyOutputSchema } from './tools.js';

const COHERE_MODEL = /^(command|c4ai|aya|north)/i;

/** Both versions of Cohere's chat. Its usage envelope also serves Cohere's embeddings and reranking. */
export const cohereChat: Format = {
  name: 'cohere-chat',
  inputFields: new Set([...openaiChat.inputFields, 'message', 'preamble', 'chat_history', 'documents', 'tool_results']),
  defaultFacts: NEWEST.open,
  // Many apps have a `/v1/chat` of their own.
  accepts: ({ model, message, messages }) =>
    COHERE_MODEL.test(textOf(model) ?? '') && (message ?? messages) !== undefined,

  tallyInput(body, tally) {
    openaiChat.tallyInput(body, tally);
    const turns = [body.preamble, ...items(body.chat_history).map((turn) => fields(turn).message), body.message];
    for (const turn of turns.filter(Boolean)) {
      tally.parts.message++;
      tallyChatMessage(turn, tally);
    }
    tally.json(body.documents);
    tally.json(body.tool_results);
    tallyOutputSchema({ schema: fields(body.response_format).schema }, tally);
  },

  outputCap: (body) => ({ tokens: largest(body.max_tokens), replies: 1 }),
  withCap(body, tokens) {
    const { token_budget: budget } = fields(body.thinking);
    const thinking =
      (largest(budget) ?? 0) < tokens
        ? {}
        : { thinking: { ...fields(body.thinking), token_budget: Math.floor(tokens / 2) } };
    return { max_tokens: tokens, ...thinking };
  },

  /** `tokens` is what the model processed, which is what its limits count. Only the smaller `billed_units` are priced. */
  readUsage(document) {
    const { meta, usage, delta, response, id, response_id } = document;
    const report = fields(meta ?? usage ?? fields(delta).usage ?? fields(response).meta);
    if (!isObject(report.billed_units) && !isObject(report.tokens)) return undefined;
    const billed = fields(report.billed_units);
    const processed = isObject(report.tokens) ? report.tokens : { input_tokens: report.tokens };
    const output = billed.output_tokens ?? processed.output_tokens;
    // Gateways give other rerankers' replies this envelope, with only a total. A count that is left out is not free.
    const total = reportedCount(billed.total_tokens);
    const input = billed.input_tokens ?? (total ? total - (reportedCount(output) ?? 0) : processed.input_tokens);
    if (sumOfCounts(input, output, total, billed.search_units, billed.image_tokens) === undefined) return undefined;
    const units = { rerankSearches: billed.search_units, inputImageTokens: billed.image_tokens };
    const asBilled = { inputTokens: input, outputTokens: output, ...units };
    if (!isObject(report.tokens)) return makeUsage({ ...asBilled, id });
    return makeUsage({
      id: response_id ?? id,
      inputTokens: processed.input_tokens ?? input,
      outputTokens: processed.output_tokens ?? output,
      cacheReadTokens: report.cached_tokens,
      billedAs: [makeUsage(asBilled)],
    });
  },

  tallyOutput(document, tally) {
    if (typeof document.is_finished === 'boolean') tally.text(document.text);
    else if (/^(content|tool-plan|tool-call)-delta$/.test(textOf(document.type) ?? '')) tally.strings(document.delta);
    else return false;
    return true;
  },
};
