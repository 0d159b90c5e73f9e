/** The sizes of the responses and caches that providers keep, as far as any limiter of this process has seen them. */

import type { ReportedUsage } from '@tokenweir/llm';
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

/** Only OpenAI's responses and Gemini's interactions can be continued, and their ids begin in these ways. */
export function noteResponseSize({ id, inputTokens = 0, outputTokens }: ReportedUsage): void {
  if (id?.startsWith('resp') || id?.startsWith('v1_')) noteStoredSize(id, inputTokens + outputTokens);
}
