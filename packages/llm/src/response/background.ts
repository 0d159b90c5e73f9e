/** The background responses whose usage is still to come. A poll through any limiter of this process can bring it. */

import { processWide } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import { FAILED, type Outcome, UNSEEN } from './outcome.js';
import type { ResponseReader } from './reader.js';
import { noteResponseSize } from './stored-responses.js';

const MAX_RESPONSES = 10_000;

/** By response id: who is waiting to hear how it ended. */
const shared = processWide<{ waiting?: LRUCache<string, ((outcome: Outcome) => void)[]> }>('background', {});

/** Calls `onEnd` once, if a poll ever shows that the response has ended. */
export function awaitPoll(id: string, seenBy: 'upstream' | 'response', onEnd: (outcome: Outcome) => void): void {
  shared.waiting ??= new LRUCache({ max: MAX_RESPONSES });
  const others = shared.waiting.get(id) ?? [];
  // Upstream's record is corrected first, so that the response's usage never counts as a further call.
  shared.waiting.set(id, seenBy === 'upstream' ? [onEnd, ...others] : [...others, onEnd]);
}

/** Takes the reply to a poll. */
export function notePoll(reader: ResponseReader): void {
  const { id, status } = reader.storedResponse();
  const usage = reader.usage();
  // A response that is still running may show a usage of nothing.
  const hasUsage = usage !== undefined && (usage.inputTokens ?? 0) + usage.outputTokens > 0;
  if (hasUsage) noteResponseSize(usage);
  const ending = status === 'failed' ? FAILED : status === 'cancelled' ? UNSEEN : undefined;
  const outcome: Outcome | undefined = hasUsage ? { kind: 'reported', usage } : ending;
  const key = usage?.id ?? id;
  if (!outcome || key === undefined) return;
  const listeners = shared.waiting?.get(key) ?? [];
  shared.waiting?.delete(key);
  for (const onEnd of listeners) onEnd(outcome);
}
