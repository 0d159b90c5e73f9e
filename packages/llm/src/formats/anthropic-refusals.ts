/** Claude reports the tokens of an attempt that it declined before any output, but bills them only in some categories. */

import { fields, items, type JsonObject, parseJson, textOf } from '../json.js';
import { canonicalModel } from '../model-name.js';

/** A refusal with no category is not billed either. One in a category that is not known here is taken to be billed. */
const UNBILLED_CATEGORIES: readonly unknown[] = ['cyber', 'cryptanalysis', 'general_harms'];

const modelOf = (value: unknown): string => canonicalModel(textOf(fields(value).model) ?? '');

function isUnbilledCause(cause: unknown): boolean {
  const { category } = fields(cause);
  return !category || UNBILLED_CATEGORIES.includes(category);
}

/** Whether the attempt at `index` is not billed. `message` is a whole reply, or the last event of a stream. */
export function isUnbilled(attempts: readonly JsonObject[], index: number, message: JsonObject): boolean {
  const attempt = attempts[index]!;
  const { type = 'message', output_tokens: output } = attempt;
  if (output !== 0 || (type !== 'message' && type !== 'fallback_message')) return false;
  if (index === attempts.length - 1) {
    const { stop_reason: reason, stop_details: details } = fields(message.delta ?? message);
    return reason === 'refusal' && isUnbilledCause(details);
  }
  const handOver = items(message.content)
    .map(fields)
    .find(({ type, from }) => type === 'fallback' && modelOf(from) === modelOf(attempt));
  const hasFallenBack = handOver !== undefined || attempts.at(-1)!.type === 'fallback_message';
  return hasFallenBack && isUnbilledCause(handOver?.trigger);
}

/** The block that says why a model declined, if this stream event begins one. */
export function fallbackBlockIn(json: string): JsonObject | undefined {
  // This is the end of `"trigger"`. A search that begins with a quote stops at every string, and is several times slower.
  if (!json.includes('gger"')) return undefined;
  const block = fields(fields(parseJson(json)).content_block);
  return block.type === 'fallback' ? block : undefined;
}
