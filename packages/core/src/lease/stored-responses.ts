/** The sizes of the responses and caches that providers keep, as far as any limiter of this process has seen them. */

import type { Usage } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';

const MAX_SIZES = 50_000;

/** The input tokens that a call takes on when it continues from an id. */
let sizes: LRUCache<string, number> | undefined;

export function storedSizeOf(id: string | undefined): number | undefined {
  return id === undefined ? undefined : sizes?.get(id);
}

export function noteStoredSize(id: string, tokens: number): void {
  sizes ??= new LRUCache({ max: MAX_SIZES });
  sizes.set(id, tokens);
}

/** Only the Responses API lets a later call continue from a response, and its ids begin in this way. */
export function noteResponseSize({ id, inputTokens, outputTokens }: Usage): void {
  if (id?.startsWith('resp')) noteStoredSize(id, inputTokens + outputTokens);
}
