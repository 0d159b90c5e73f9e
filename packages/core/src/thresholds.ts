import { hash } from 'node:crypto';
import type { ThresholdEvent } from './events.js';
import { inOwnUnits } from './limits/options.js';
import { type CalendarPeriod, type Span, spanAt } from './limits/period.js';
import type { Crossing } from './meters/entry.js';

/** When the rest will be used up at the period's average pace so far, or `undefined` if it will last. */
export function runsOutAt(used: number, capacity: number, { start, end }: Span, now: number): Date | undefined {
  const at = used >= capacity ? now : start + ((now - start) * capacity) / used;
  return at < end ? new Date(at) : undefined;
}

/** One event for each of the limit's thresholds that a meter has newly reached. */
export function thresholdEvents({ entry, used, from, to }: Crossing, now: number): ThresholdEvent[] {
  const { limit, scope, caller, quota } = entry;
  const { unit, size } = quota;
  const span = spanAt(limit.period as CalendarPeriod, now);
  return limit.alertAt
    .filter((threshold) => threshold > from && threshold <= to)
    .map((threshold) => ({
      ...caller,
      id: hash('sha256', JSON.stringify([limit.name, scope, unit, threshold, span.start])).slice(0, 32),
      limit: limit.name,
      scope,
      unit,
      threshold,
      used: inOwnUnits(unit, used),
      capacity: inOwnUnits(unit, size),
      resetsAt: new Date(span.end),
      runsOutAt: runsOutAt(to >= 1 ? size : used, size, span, now),
      shadow: limit.isShadow,
    }));
}
