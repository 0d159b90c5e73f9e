/** How long a reply is read after its client has left. Only the reply says what the provider will bill. */

import { type CallSize, type ResponseReader, storedSizeOf } from '@tokenweir/llm';

/** Usage often follows at once, as when a client leaves on seeing a tool call. */
export const LINGER_MS = 1000;
export const LONGEST_READ_MS: number = 5 * 60_000;
/** From this size, the saving from a cache can be more than a usual reply costs. */
const LONG_PROMPT_TOKENS = 5000;

/** Whether the estimate for a stream that is stopped now could be wrong by more than a usual reply costs. */
export function isWorthReadingOn({ inputTokens = 0, hints }: CallSize, reader: ResponseReader): boolean {
  const { excessTokens, storedId } = hints!;
  const isUncounted = excessTokens > 0 || (storedId !== undefined && storedSizeOf(storedId) === undefined);
  if (isUncounted || reader.hasHostedTool) return true;
  // Anthropic's first event has the cached share. Google's may have a count that leaves it out.
  const isCacheKnown = reader.isUsageFromOpening && Boolean(reader.usage()?.inputTokens);
  return !isCacheKnown && inputTokens + (storedSizeOf(storedId) ?? 0) >= LONG_PROMPT_TOKENS;
}
