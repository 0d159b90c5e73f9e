import { andThen, type MaybePromise } from '@tokenweir/common';
import type { AdmissionRequest } from '../admission-request.js';
import type { LimitEntry, Reading } from '../meters/entry.js';

/**
 * Asks the store about a request, and fits its holds to what its budgets turn out to have left. A reservation that was
 * larger than it need be is cut down through `apply`. If a smaller one would now fit, the store is asked again.
 */
export function askAndFit(
  request: AdmissionRequest,
  ask: () => MaybePromise<Reading>,
  apply: (changes: readonly LimitEntry[]) => void,
): MaybePromise<Reading> {
  const asked = request.entries;
  return andThen(ask(), (reading) => {
    // The limits may have changed while a remote store was deciding.
    if (request.entries !== asked || !request.fitTo(reading)) return reading;
    if (reading.outcome === 'reserved') return cutDown(reading, request.entries, apply);
    const fitsNow = reading.meters.some(({ entry, room }, index) => {
      return entry.need > room && request.entries[index]!.need <= room;
    });
    return fitsNow ? askAndFit(request, ask, apply) : reading;
  });
}

/** Gives the reading as it would have been, had `entries` been reserved in the first place. */
function cutDown(
  reading: Reading,
  entries: readonly LimitEntry[],
  apply: (changes: readonly LimitEntry[]) => void,
): Reading {
  const changes: LimitEntry[] = [];
  const meters = reading.meters.map((status, index) => {
    const entry = entries[index]!;
    const hold = entry.hold - status.entry.hold;
    if (hold === 0) return status;
    changes.push({ ...entry, charge: 0, hold, margin: entry.margin - status.entry.margin, opens: 0, reserved: status });
    return { ...status, entry, room: status.room - hold, held: status.held + hold };
  });
  apply(changes);
  return { ...reading, meters };
}
