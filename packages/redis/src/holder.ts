import { randomInt } from 'node:crypto';
import type { LimitEntry, Reading } from '@tokenweir/core/store';
import type { OpenHold, ServerStatus } from './batch.js';

const newId = (): number => randomInt(1, 2 ** 48);

/**
 * This process as Redis knows it: an id, and its open reservations. The amounts are those of the batches that have been
 * answered. If Redis loses data, the process takes a new id and enters its holds again.
 */
export class Holder {
  id: number = newId();
  /** It is no `Set`, because the tables that a busy one discards keep their items alive until a full collection. */
  readonly #holds: OpenHold[] = [];

  get holdsAnything(): boolean {
    return this.#holds.length > 0;
  }

  /** Counts a reservation that the batch numbered `sequence` has made. */
  open({ meters }: Reading, sequence: number): void {
    for (const status of meters as readonly ServerStatus[]) {
      const { entry } = status;
      if (entry.opens === 0) continue;
      status.openHold = {
        entry,
        sequence,
        hold: entry.hold,
        margin: entry.margin,
        isLost: false,
        index: this.#holds.length,
      };
      this.#holds.push(status.openHold);
    }
  }

  /** Counts changes that Redis has applied. */
  change(entries: readonly LimitEntry[]): void {
    for (const { reserved, hold, margin, opens } of entries) {
      const open = (reserved as ServerStatus | undefined)?.openHold;
      if (!open) continue;
      open.hold += hold;
      open.margin += margin;
      if (opens < 0) this.#close(open);
    }
  }

  /** Notes that Redis has lost the batches between these two. */
  noteLoss(after: number, before: number): void {
    for (const open of this.#holds) open.isLost ||= open.sequence > after && open.sequence < before;
  }

  /** Takes a new id. Gives an entry that opens each hold again, with the id that Redis has it under, or 0 if it has none. */
  startAfresh(): { entry: LimitEntry; formerId: number }[] {
    const { id } = this;
    this.id = newId();
    return this.#holds.map((open) => {
      const { entry, hold, margin, isLost } = open;
      open.isLost = false;
      return { entry: { ...entry, charge: 0, hold, margin }, formerId: isLost ? 0 : id };
    });
  }

  /** The last hold takes the place of the one that closes. */
  #close(open: OpenHold): void {
    if (this.#holds[open.index] !== open) return;
    const last = this.#holds.pop()!;
    if (last === open) return;
    last.index = open.index;
    this.#holds[last.index] = last;
  }
}
