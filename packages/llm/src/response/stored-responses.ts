/** The sizes of the responses and caches that providers keep, as far as any limiter of this process has seen them. */

import { nameOf, processWide, shorten } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import type { ReportedUsage } from '../usage.js';

const MAX_SIZES = 50_000;

/** The input tokens that a call takes on when it continues from an id. */
const shared = processWide<{ sizes?: LRUCache<string, number> }>('storedResponses', {});

export function storedSizeOf(id: string | undefined): number | undefined {
  return id === undefined ? undefined : shared.sizes?.get(nameOf(id));
}

export function noteStoredSize(id: string, tokens: number): void {
  shared.sizes ??= new LRUCache({ max: MAX_SIZES });
  shared.sizes.set(shorten(id), tokens);
}

/** Only OpenAI's responses and Gemini's interactions can be continued, and their ids begin in these ways. */
export function noteResponseSize({ id, inputTokens = 0, outputTokens }: ReportedUsage): void {
  if (id?.startsWith('resp') || id?.startsWith('v1_')) noteStoredSize(id, inputTokens + outputTokens);
}
