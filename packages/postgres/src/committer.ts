import { savesOf } from './accounts.js';
import { Batch, isWanted, type Operation } from './operations.js';
import type { Session } from './session.js';
import { RECEIPT_KEPT_MS } from './tables.js';

/**
 * Has each batch applied exactly once. The process's row counts its batches, in the same transactions. If the answer to a
 * commit is lost, the next attempt sees from that count whether it went through.
 */
export class Committer {
  readonly #session: Session;
  #committed = 0;
  /** When the last of those batches ran, by the store's clock. */
  #committedAt = -Infinity;
  /** The batch whose commit has been sent, and not answered. */
  #inDoubt: Batch | undefined;

  constructor(session: Session) {
    this.#session = session;
  }

  get isInDoubt(): boolean {
    return this.#inDoubt !== undefined;
  }

  /**
   * Gives the batch that took effect. After a failure, it has to be called with the same operations until it succeeds. It
   * commits even if nothing has changed when it `renews` the process's lease.
   */
  async commit(operations: readonly Operation[], renews: boolean): Promise<Batch> {
    const session = this.#session;
    const { tables, settings, host } = session;
    let batch = new Batch(operations.filter(isWanted));
    let hasLostData = false;
    let ranAt = this.#committedAt;
    await session.transact(async (run) => {
      const count = tables.countBatch(session.processId, session.time, settings.leaseMs);
      const { results, presence } = await session.load(run, batch.rows, [count]);
      const stored = Number(results[0]![0]!.batches) - 1;
      ranAt = presence.now;
      if (stored > this.#committed) {
        batch = this.#inDoubt!;
        return undefined;
      }
      this.#inDoubt = undefined;
      // The row of a process that has been silent for a day is deleted, and that is no loss.
      if (stored === 0 && ranAt - this.#committedAt >= RECEIPT_KEPT_MS) this.#committed = 0;
      hasLostData = stored < this.#committed;
      if (hasLostData) return undefined;

      const serverTime = session.usesServerTime ? presence.now : undefined;
      batch.run(presence.process, serverTime, serverTime === undefined ? 0 : serverTime - host.clock.now());
      const rows = [...batch.rows.values()];
      if (!renews && !rows.some(({ isChanged }) => isChanged)) return undefined;
      this.#inDoubt = batch;
      // By the limiter's clock, operations that are still waiting may be from before the present.
      const now = serverTime ?? operations.at(-1)?.at ?? presence.now;
      return savesOf(tables, rows, { process: presence.process, now });
    });
    if (hasLostData) {
      this.#startAfresh();
      return this.commit(operations, renews);
    }
    if (this.#inDoubt) {
      this.#committed++;
      this.#committedAt = ranAt;
    }
    this.#inDoubt = undefined;
    return batch;
  }

  /** The database has fewer batches than it has confirmed. It may still have holds whose settlements it has lost. */
  #startAfresh(): void {
    const message =
      'PostgreSQL has lost recent changes, as in a failover or a restore, so callers can spend that much again and grants may be missing. Replay recent payments, and restore large sums with adjust().';
    this.#session.host.warn({ code: 'store_lost_data', message }, this.#session.processId);
    this.#session.takeNewId();
    this.#committed = 0;
  }
}
