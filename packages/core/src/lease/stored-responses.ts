/** What this process has learned of the responses and caches that providers keep. All its limiters share that. */

import type { Usage } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';

const MAX_SIZES = 50_000;
const MAX_BACKGROUND_RESPONSES = 10_000;

/** The input tokens that a call takes on when it continues from an id. */
let sizes: LRUCache<string, number> | undefined;
/** By response id: who is waiting for the usage of a background response. */
let background: LRUCache<string, ((usage: Usage) => void)[]> | undefined;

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

/** Calls `onUsage` once, if a poll of that background response ever shows its usage. */
export function awaitPolledUsage(id: string, onUsage: (usage: Usage) => void): void {
  background ??= new LRUCache({ max: MAX_BACKGROUND_RESPONSES });
  background.set(id, [...(background.get(id) ?? []), onUsage]);
}

/** Takes the usage that a poll has shown. A response that is still running may show a usage of nothing. */
export function notePolledUsage(usage: Usage | undefined): void {
  if (usage?.id === undefined || usage.inputTokens + usage.outputTokens === 0) return;
  noteResponseSize(usage);
  const waiting = background?.get(usage.id) ?? [];
  background?.delete(usage.id);
  for (const onUsage of waiting) onUsage(usage);
}
