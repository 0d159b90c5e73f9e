import type { LimiterEvents } from '@tokenweir/core';

type ThresholdEvent = LimiterEvents['threshold'];

/** A threshold that was reached, without the caller whose call happened to reach it. */
export interface Alert extends Omit<ThresholdEvent, 'key' | 'model' | 'labels'> {
  /** One line of plain text that says it all. */
  readonly message: string;
}

/** Delivers an alert. If it throws, it is tried again. `signal` aborts when the attempt has taken too long. */
export type Channel = (alert: Alert, signal: AbortSignal) => unknown;

const dollars = (amount: number): string =>
  amount.toLocaleString('en-US', { style: 'currency', currency: 'USD', maximumFractionDigits: amount < 1 ? 4 : 2 });
const minuteOf = (date: Date): string => `${date.toISOString().slice(0, 16).replace('T', ' ')} UTC`;

export function alertOf({ key, model, labels, ...event }: ThresholdEvent): Alert {
  const { limit, scope, unit, threshold, used, capacity, resetsAt, runsOutAt } = event;
  // Quoted as JSON, so that a line break in a key cannot start a line of its own.
  const subject = `${event.shadow ? 'Shadow limit' : 'Limit'} ${JSON.stringify(limit)}${scope === '' ? '' : ` for ${JSON.stringify(scope)}`}`;
  const amounts =
    unit === 'usd'
      ? `${dollars(used)} of ${dollars(capacity)}`
      : `${used.toLocaleString('en-US')} of ${capacity.toLocaleString('en-US')} ${unit}`;
  const pace = runsOutAt
    ? `At this pace it runs out on ${minuteOf(runsOutAt)}.`
    : resetsAt && 'At this pace it will last.';
  const outlook = [
    threshold === 1 ? 'It is used up.' : pace,
    resetsAt ? `It resets on ${minuteOf(resetsAt)}.` : 'It does not reset.',
  ];
  const share = `${Number((threshold * 100).toFixed(2))}%`;
  return {
    ...event,
    message: `${subject} has reached ${share}: ${amounts}. ${outlook.filter(Boolean).join(' ')}`,
  };
}
