import { randomInt } from 'node:crypto';
import { type LimitEntry, UNITS } from '@tokenweir/core/store';

/** The sum of the open reservations on one meter. */
interface OpenHold {
  readonly entry: LimitEntry;
  hold: number;
  margin: number;
  opens: number;
}

const newId = (): number => randomInt(1, 2 ** 48);

/**
 * This process as Redis knows it: an id, and what it holds of each meter. The amounts are those of the batches that have
 * been answered. If Redis loses data, the process takes a new id and enters its holds again.
 */
export class Holder {
  id: number = newId();
  /** The number of meters on which it has a reservation open. */
  size = 0;
  /** By limit and unit, and then by scope. */
  readonly #holds: Map<string, OpenHold>[] = [];

  /** Counts entries that Redis has applied. */
  count(entries: readonly LimitEntry[]): void {
    for (const entry of entries) {
      const { limit, quota, scope, hold, margin, opens } = entry;
      if (hold === 0 && opens === 0) continue;
      const index = limit.id * UNITS.length + UNITS.indexOf(quota.unit);
      this.#holds[index] ??= new Map();
      const byScope = this.#holds[index];
      const open = byScope.get(scope);
      if (open) {
        open.hold += hold;
        open.margin += margin;
        open.opens += opens;
        if (open.opens <= 0 && byScope.delete(scope)) this.size--;
      } else if (opens > 0) {
        byScope.set(scope, { entry, hold, margin, opens });
        this.size++;
      }
    }
  }

  /** Takes a new id. Gives the former one, and the entries that open all its holds again. */
  startAfresh(): { formerId: number; entries: LimitEntry[] } {
    const formerId = this.id;
    this.id = newId();
    const holds = this.#holds.flatMap((byScope) => [...byScope.values()]);
    return { formerId, entries: holds.map(({ entry, ...amounts }) => ({ ...entry, ...amounts, charge: 0 })) };
  }
}
