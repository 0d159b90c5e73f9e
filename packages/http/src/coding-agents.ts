/** Two coding agents keep some refusals from their users. Both show the message of a 402 that names no wait. */

import type { Refusal } from '@tokenweir/core';
import { LONGEST_RETRY_MS } from './refusal.js';

function isHiddenBy(userAgent: string, { status, limit, retryAfterMs = 0 }: Refusal): boolean {
  // Codex sleeps for any `Retry-After`, even one of weeks, and heeds no `x-should-retry`.
  if (userAgent.startsWith('codex')) return retryAfterMs > LONGEST_RETRY_MS;
  // Claude Code takes every 413 for a body of over 32 MB.
  return userAgent.startsWith('claude-cli/') && status === 413 && limit !== undefined;
}

/** The refusal in a form that its client will show. */
export function showableBy(userAgent: string | undefined, refusal: Refusal): Refusal {
  if (!userAgent || !isHiddenBy(userAgent, refusal)) return refusal;
  const { code, limit, message } = refusal;
  return { ok: false, code, limit, message, status: 402, retryAfterMs: undefined };
}
