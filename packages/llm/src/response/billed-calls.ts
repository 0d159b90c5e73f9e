import { hasFee } from '../formats/openai-responses.js';
import { fields, parseJson } from '../json.js';
import { ObjectSplitter, type OutputSummary } from './object-splitter.js';

/** This is far more than any reply makes, and few enough that their list fits in a document. */
const MAX_CALLS = 10_000;

/** Keeps the tool calls that have a fee, from a Responses `output` that is too long to keep whole. */
export function billedCalls(): OutputSummary {
  const calls: { type: unknown }[] = [];
  const splitter = new ObjectSplitter((json) => {
    if (calls.length === MAX_CALLS || !json.includes('_call"')) return;
    const item = fields(parseJson(json));
    if (hasFee(item)) calls.push({ type: item.type });
  });
  return { write: (bytes) => splitter.write(bytes), json: () => JSON.stringify(calls) };
}
