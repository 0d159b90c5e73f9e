import { hash } from 'node:crypto';
import type { ThresholdEvent } from './events.js';
import type { CalendarPeriod } from './limits/calendar.js';
import { type Span, spanAt } from './limits/calendar.js';
import { inOwnUnits } from './limits/options.js';
import type { Crossing } from './meters/entry.js';

/** When the period ends, or `undefined` for a lifetime. */
export function resetsAt({ end }: Span): Date | undefined {
  return end === Infinity ? undefined : new Date(end);
}

/** When the rest will be used up at the period's average pace so far. It is `undefined` if it will last, or for a lifetime. */
export function runsOutAt(used: number, capacity: number, { start, end }: Span, now: number): Date | undefined {
  const at = used >= capacity ? now : start + ((now - start) * capacity) / used;
  return at < end && end < Infinity ? new Date(at) : undefined;
}

/** One event for each of the limit's thresholds that a meter has newly reached. */
export function thresholdEvents({ entry, used, from, to }: Crossing, now: number): ThresholdEvent[] {
  const { limit, scope, caller, quota } = entry;
  const { unit, size, period, usedBefore, terms } = quota;
  const span = spanAt(period as CalendarPeriod, now);
  // A threshold can be reached again after a top-up.
  const occasion = terms ? [span.start, terms.version] : [span.start];
  return limit.alertAt
    .filter((threshold) => threshold > from && threshold <= to)
    .map((threshold) => ({
      ...caller,
      id: hash('sha256', JSON.stringify([limit.name, scope, unit, threshold, ...occasion])).slice(0, 32),
      limit: limit.name,
      scope,
      unit,
      threshold,
      used: inOwnUnits(unit, used - usedBefore),
      capacity: inOwnUnits(unit, size - usedBefore),
      resetsAt: resetsAt(span),
      runsOutAt: runsOutAt(to >= 1 ? size : used, size, span, now),
      shadow: limit.isShadow,
    }));
}
