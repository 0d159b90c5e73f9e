import type { LimiterEvents } from '@tokenweir/core';

/** Requests and what became of them. Tokens and dollars are counted when a call is settled. */
export interface Totals {
  served: number;
  refused: number;
  /** The estimated input of all requests, served or not. */
  askedTokens: number;
  tokens: number;
  usd: number;
  /** How many requests had to wait, whether or not they were served then, and for how long. */
  waits: number;
  waitedMs: number;
  longestWaitMs: number;
  /** The refusals by cause, most first. Those of shadow limits are here too, and not in `refused`. */
  causes: [cause: string, count: number][];
}

const SUMMED = ['served', 'refused', 'askedTokens', 'tokens', 'usd', 'waits', 'waitedMs'] as const;

/** Running totals. */
export class Activity {
  served = 0;
  refused = 0;
  askedTokens = 0;
  tokens = 0;
  usd = 0;
  waits = 0;
  waitedMs = 0;
  longestWaitMs = 0;
  causes: Map<string, number> | undefined = undefined;

  noteAdmission(event: LimiterEvents['admit']): void {
    this.#noteRequest(event);
    if (!event.repeat) this.served++;
  }

  noteRefusal(event: LimiterEvents['refuse'], cause: string): void {
    this.noteCause(cause, 1);
    if (event.shadow) return;
    this.#noteRequest(event);
    this.refused++;
    if (event.repeat && this.served > 0) this.served--;
  }

  noteCause(cause: string, count: number): void {
    this.causes ??= new Map();
    this.causes.set(cause, (this.causes.get(cause) ?? 0) + count);
  }

  noteCharge(tokens: number, usd: number): void {
    this.tokens += tokens;
    this.usd += usd;
  }

  add(other: Activity): void {
    for (const field of SUMMED) this[field] += other[field];
    this.longestWaitMs = Math.max(this.longestWaitMs, other.longestWaitMs);
    for (const [cause, count] of other.causes ?? []) this.noteCause(cause, count);
  }

  #noteRequest({ repeat, inputTokens, waitedMs, queued }: LimiterEvents['admit']): void {
    if (!repeat) this.askedTokens += inputTokens;
    if (!queued) return;
    this.waits++;
    this.waitedMs += waitedMs;
    this.longestWaitMs = Math.max(this.longestWaitMs, waitedMs);
  }
}

export function totalsOf(activities: readonly Activity[]): Totals {
  const sum = new Activity();
  for (const activity of activities) sum.add(activity);
  // A correction may be for a call from before these activities began.
  const charged = { tokens: Math.max(sum.tokens, 0), usd: Math.max(sum.usd, 0) };
  return { ...sum, ...charged, causes: [...(sum.causes ?? [])].sort(([, one], [, other]) => other - one) };
}

/** Such as `429 tenant`. */
export function causeOf({ shadow, status, code, limit }: LimiterEvents['refuse']): string {
  return `${shadow ? 'shadow' : status} ${code === 'queue_full' ? code : (limit ?? code)}`;
}
