import type { Report } from './provider-headers.js';

const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;
/** The share of the provider's bucket that is left alone, against what has happened since its last report. */
const RESERVE = 0.25;
/** The weight that earlier reports keep at each new one. */
const RETENTION = 0.9;

/** Others on the account are taken to use at most this many times what we do. More is a burst, which says nothing of later. */
const MOST_SHARED = 10;

export const LEAST_SCALE = 0.5;

/** When a call was sent, and the expected cost of all calls up to and including it. */
export interface Dispatch {
  readonly at: number;
  readonly sent: number;
}

/**
 * Follows one of a provider's limits through its headers. The provider's count differs from ours, because it may charge
 * the cap, or something else may share the account. So the estimator learns how far the provider's meter moves for each unit
 * that we send, and gives the limit in our own units.
 */
export class QuotaEstimator {
  /** The expected cost of all calls so far. */
  #sent = 0;
  /** What was in use at the time `#usedAt`, in our own units. */
  #used = 0;
  #usedAt = 0;
  #limit = 0;
  #perMs = 0;
  #latest: (Dispatch & { readonly remaining: number }) | undefined;
  #theirs = 0;
  #ours = 0;
  #staleUpTo = -1;

  get isKnown(): boolean {
    return this.#latest !== undefined;
  }

  /** What the provider last said, by its own count, and when the call that it answered was sent. */
  get report(): { limit: number; remaining: number; perMs: number; at: number } | undefined {
    const latest = this.#latest;
    return (
      latest && {
        limit: this.#limit,
        remaining: latest.remaining,
        perMs: Math.round(this.#limit / this.#perMs),
        at: latest.at,
      }
    );
  }

  get perMinute(): number {
    return (this.#perMs * MINUTE_MS) / this.scale;
  }

  get size(): number {
    return (this.#limit * (1 - RESERVE)) / this.scale;
  }

  usedAt(now: number): number {
    return Math.max(this.#used - ((now - this.#usedAt) * this.#perMs) / this.scale, 0);
  }

  /** Whether under half of the provider's limit is left. */
  isShort(now: number): boolean {
    return this.isKnown && this.usedAt(now) * this.scale > this.#limit / 2;
  }

  send(cost: number, now: number): Dispatch {
    this.#sent += cost;
    this.#setUsed(this.usedAt(now) + cost, now);
    return { at: now, sent: this.#sent };
  }

  /**
   * Takes in a report. `mostScale` is what the provider would count for each unit of
   * ours if it charged the whole cap.
   */
  learn(report: Report, dispatch: Dispatch, mostScale: number): void {
    const latest = this.#latest;
    if (dispatch.sent <= Math.max(latest?.sent ?? -1, this.#staleUpTo)) return;
    const { remaining, resetMs } = report;
    // Azure may give no limit. It is then at least the most that has been seen to remain.
    const limit = report.limit ?? Math.max(this.#limit, remaining + 1);
    const impliedPeriodMs = ((resetMs ?? 0) * limit) / (limit - remaining);
    this.#limit = limit;
    this.#perMs = limit / (Math.abs(impliedPeriodMs / DAY_MS - 1) < 0.5 ? DAY_MS : MINUTE_MS);

    const before = latest ? Math.min(latest.remaining + (dispatch.at - latest.at) * this.#perMs, limit) : limit;
    const ours = dispatch.sent - (latest?.sent ?? 0);
    // The first report also shows whatever was used before this process began.
    const theirs = Math.min(before - remaining, ours * mostScale * (latest ? MOST_SHARED : 1));
    if (!latest || latest.sent > this.#staleUpTo) {
      this.#theirs = this.#theirs * RETENTION + theirs;
      this.#ours = this.#ours * RETENTION + ours;
    }
    this.#latest = { ...dispatch, remaining };

    const usedThen = (limit - remaining) / this.scale;
    this.#setUsed(usedThen + this.#sent - dispatch.sent, dispatch.at);
  }

  /** Forgets the learned scale, because we have changed how we count a call. The whole size is taken as
   * in use until a call that was counted the new way has been answered. */
  startOver(now: number): void {
    this.#theirs = this.#ours = 0;
    this.#staleUpTo = this.#sent;
    this.#setUsed(this.size, now);
  }

  /** The provider's count per unit of ours. */
  get scale(): number {
    return Math.max(this.#theirs / this.#ours || 1, LEAST_SCALE);
  }

  #setUsed(used: number, at: number): void {
    this.#used = used;
    this.#usedAt = at;
  }
}
