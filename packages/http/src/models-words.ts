import type { ResponseReader } from '@tokenweir/llm';

const PROSE_TYPE = /^\s*text\/(plain|html|markdown)/i;
/** Frameworks give this type to a stream or a buffer that the app has not labelled. */
const NO_TYPE = /^\s*($|application\/octet-stream)/i;

/** Each match takes about a token or more. Some scripts have no spaces, and encoded data matches nothing. */
const WORD = /\s+|\P{ASCII}{4}/gu;
/** A real reply has no more words than this many times its tokens, plus a few. */
const MOST_WORDS_PER_TOKEN = 2;
const SPARE_WORDS = 50;

function countWords(texts: readonly string[]): number {
  return texts.reduce((sum, text) => sum + (text.match(WORD)?.length ?? 0), 0);
}

/**
 * Whether a response may be the model's own words rather than its provider's reply. One with no type could be either, so
 * it is taken for the model's words if it has more of them than its usage can account for.
 */
export function mayBeModelsWords(reader: ResponseReader, makesText: boolean): boolean {
  const type = String(reader.header?.('content-type') ?? '');
  if (!NO_TYPE.test(type)) return PROSE_TYPE.test(type);
  const usage = makesText ? reader.usage() : undefined;
  if (!usage) return false;
  const words = reader.textTokens(countWords);
  // A reply may repeat the results of hosted tools, which are billed as input.
  return words > MOST_WORDS_PER_TOKEN * ((usage.inputTokens ?? 0) + usage.outputTokens) + SPARE_WORDS;
}
