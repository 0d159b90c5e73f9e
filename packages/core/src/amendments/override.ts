import { invalid } from '@tokenweir/common';
import { changeEvent, type Target } from '../adjustments.js';
import type { Events } from '../events.js';
import { type DateOption, UNITS, type Unit } from '../limits/options.js';
import type { ForRow } from '../listed-target.js';
import { type AmendmentRequest, amountsOf, entriesOf, untilOf } from './request.js';

export type OverrideOptions = {
  limit: string;
  /** When it ends. By default it stays until it is replaced or removed. */
  until?: DateOption | null;
} & { [Name in Unit]?: number };

export const OVERRIDE_FIELDS: readonly string[] = ['limit', 'until', ...UNITS];

export function overrideRequest(
  target: Target,
  options: ForRow<OverrideOptions>,
  events: Events,
  now: number,
): AmendmentRequest {
  const { limit: _, until: end, ...given } = options;
  const { caller, limits, stored } = target;
  const limit = limits[0]!;
  const { name } = limit;
  const amounts = amountsOf(given, target);
  const unlimited = !stored && limit.units.find((unit) => unit in amounts && limit.isUnlimited(unit, caller));
  if (unlimited)
    throw invalid(unlimited, `left out, because "${name}" keeps no meter of it for this caller`, given[unlimited]);
  const until = end === undefined || end === null ? undefined : untilOf(end, limit);
  if (until !== undefined && until <= now) throw invalid('until', 'a date in the future', end);

  const override = Object.keys(amounts).length > 0 ? { amounts, until } : undefined;
  return {
    entries: entriesOf(target),
    change: () => ({ terms: { override } }),
    announce(at) {
      events.emit('override', {
        ...changeEvent(target, given, at),
        limit: name,
        until: override?.until === undefined ? undefined : new Date(override.until),
      });
    },
  };
}
