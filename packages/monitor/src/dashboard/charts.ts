import type { Status } from '@tokenweir/core';
import { SLOT_SECONDS } from './heavy-hitters.js';
import type { Recorder } from './recorder.js';
import { HISTORY_SECONDS, LEAD_IN_SECONDS, PRIORITIES, type Second } from './timeline.js';

const MIN_SECONDS = 30;

export interface Series {
  readonly label: string;
  /** A value is `null` where nothing is known. */
  readonly values: (number | null)[];
  /** A limit, drawn dashed. */
  readonly isLimit?: boolean;
}

export interface Charts {
  /** Seconds since 1970. */
  readonly times: number[];
  readonly series: Record<'tokens' | 'refusals' | 'queue' | 'waits' | 'estimates', Series[]>;
}

/** `keys` are those that get a line of their own. */
export function chartsOf(recorder: Recorder, limits: Status['limits'], keys: readonly string[], now: number): Charts {
  const first = Math.floor(recorder.startedAt / 1000);
  const shown = Math.min(Math.max(now - first + 1, MIN_SECONDS), HISTORY_SECONDS);
  const history = recorder.timeline.upTo(now, shown + LEAD_IN_SECONDS);
  const seconds = history.slice(LEAD_IN_SECONDS);

  /** For each second shown, the sum over the `span` seconds up to it. */
  function rolling(span: number, read: (second: Second) => number): (number | null)[] {
    const sums = [0];
    for (const second of history) sums.push(sums[sums.length - 1]! + read(second));
    return seconds.map(({ at }, index) => {
      const end = LEAD_IN_SECONDS + index + 1;
      return at < first ? null : Math.max(sums[end]! - sums[end - span]!, 0);
    });
  }

  const causes = [...new Set(seconds.flatMap((second) => [...(second.causes?.keys() ?? [])]))].sort();
  const tokenLimits = limits.flatMap(({ name, isForEveryone, perMs, amounts: { tokens } }) => {
    if (tokens === undefined || perMs === undefined) return [];
    const values = seconds.map(() => (tokens * 60_000) / perMs);
    return { label: `Limit ${name}${isForEveryone ? '' : ' (each)'}`, values, isLimit: true };
  });

  return {
    times: seconds.map(({ at }) => at),
    series: {
      tokens: [
        { label: 'All keys', values: rolling(60, ({ tokens }) => tokens) },
        ...keys.map((key) => ({
          label: `Key ${key || '(none)'}`,
          values: rolling(60, tokensOfKey(recorder, key, history)),
        })),
        ...tokenLimits,
      ],
      refusals: causes.map((label) => ({
        label,
        values: rolling(10, (second) => (second.causes?.get(label) ?? 0) / 10),
      })),
      queue: PRIORITIES.map((label, rank) => ({ label, values: rolling(1, ({ queued }) => queued?.[rank] ?? 0) })),
      waits: PRIORITIES.map((label, rank) => {
        const counts = rolling(10, ({ admitted }) => admitted[rank]!);
        const sums = rolling(10, ({ admittedWaitMs }) => admittedWaitMs[rank]!);
        return { label, values: counts.map((count, index) => (count ? sums[index]! / count : null)) };
      }),
      estimates: [
        { label: 'Estimated', values: rolling(60, ({ estimatedInput }) => estimatedInput) },
        { label: 'Real', values: rolling(60, ({ realInput }) => realInput) },
      ],
    },
  };
}

/** A key's tokens are known only by the slot. They are spread over its seconds as everyone's were. */
function tokensOfKey(recorder: Recorder, key: string, history: readonly Second[]): (second: Second) => number {
  const slotOf = ({ at }: Second): number => Math.floor(at / SLOT_SECONDS);
  const own = recorder.keys.tokensOf(key);
  const all = new Map<number, number>();
  for (const second of history) all.set(slotOf(second), (all.get(slotOf(second)) ?? 0) + second.tokens);
  return (second) => second.tokens * Math.min((own.get(slotOf(second)) ?? 0) / (all.get(slotOf(second)) || 1), 1);
}
