import { nameOf, shorten } from '@tokenweir/common';
import type { Clock } from './clock.js';

/** Each code is raised for this many subjects at most, since clients can choose some of them. */
const MAX_SUBJECTS = 100;

/** These are about trouble that ends and may come again. The others are about the set-up. */
const OUTAGE_CODES = new Set([
  'store_unavailable',
  'store_lost_data',
  'store_backlog_full',
  'store_full',
  'store_write_failed',
  'store_rewrite_failed',
  'ledger_unavailable',
  'ledger_spool_full',
  'ledger_rows_lost',
  'ledger_rows_rejected',
  'upstream_failed',
  'alert_failed',
]);

/** An outage counts as over once nothing has been heard of it for this long. */
const QUIET_MS = 600_000;

/** Knows which warnings have been raised, so that each is raised once, or once for each outage. */
export class WarningLog {
  readonly #clock: Clock;
  /** By code and then by subject: when it was last reported. */
  readonly #reports = new Map<string, Map<string, number>>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Notes a report, and says whether to raise it. */
  isNews(code: string, subject: string): boolean {
    const subjects = this.#reports.get(code) ?? new Map<string, number>();
    this.#reports.set(code, subjects);
    const now = this.#clock.now();
    if (OUTAGE_CODES.has(code)) for (const [each, at] of subjects) if (now - at > QUIET_MS) subjects.delete(each);
    const isKnown = subjects.has(nameOf(subject));
    if (!isKnown && subjects.size >= MAX_SUBJECTS) return false;
    subjects.set(shorten(subject), now);
    return !isKnown;
  }
}
