import { isDigest, within } from '@tokenweir/common';
import type { LimitEntry, StoreHost } from '@tokenweir/core/store';
import type { RunScript } from './client.js';
import type { ShardPipeline } from './shard-pipeline.js';

/** Operations wait this long for a search at most. What a slow one finds later is added to the spend since. */
const MAX_WAIT_MS = 1000;
/** A search that has failed is tried again after this long. */
const RETRY_MS = 60_000;

/**
 * Format 1 kept accounts under keys that are now hashed. Those are found by a search and moved, when a limit first gets
 * a hashed scope. Asking for the old name instead would send every secret to Redis.
 */
export class KeyMigration {
  /** The searches that operations have to wait for. All of them wait, so that they keep their order. */
  pending: Promise<void> | undefined;
  /** How many searches are running, those that operations have stopped waiting for included. */
  searches = 0;
  readonly #scan: RunScript;
  readonly #host: StoreHost;
  /** By marker: the time from which a search is due again. */
  readonly #dueAt = new Map<string, number>();

  constructor(scan: RunScript, host: StoreHost) {
    this.#scan = scan;
    this.#host = host;
  }

  /** Begins a search if `entry` needs one. */
  prepare(entry: LimitEntry, pipeline: ShardPipeline, now: number): void {
    if (!isDigest(entry.scope) || pipeline.isDown) return;
    const { name, hashesAllKeys } = entry.limit;
    const marker = `${pipeline.keyStart}hashed:${hashesAllKeys ? 'all' : 'secrets'}:${encodeURIComponent(name)}`;
    if (now < (this.#dueAt.get(marker) ?? -Infinity)) return;
    this.#dueAt.set(marker, Infinity);

    const search = this.#search(entry, pipeline, marker).catch((cause: unknown) => {
      this.#dueAt.set(marker, now + RETRY_MS);
      const message = `Could not look for spend under keys that are now hashed, and will try again. ${cause}`;
      this.#host.warn({ code: 'store_migration_failed', message, cause });
    });
    this.searches++;
    search.then(() => this.searches--);
    const waited = within(MAX_WAIT_MS, search, () => {});
    const pending = Promise.all([this.pending, waited]).then(() => {
      if (this.pending === pending) this.pending = undefined;
    });
    this.pending = pending;
  }

  async #search(entry: LimitEntry, pipeline: ShardPipeline, marker: string): Promise<void> {
    const start = pipeline.keyOf({ limit: entry.limit, scope: '' });
    // A client may put a prefix of its own before every key.
    const pattern = `*${start.replace(/[*?[\]\\]/g, '\\$&')}*`;
    let cursor = '0';
    do {
      const step = (await this.#scan([marker], [cursor, pattern])) as [cursor: string, keys: string[]] | null;
      if (!step) return;
      cursor = String(step[0]);
      for (const key of step[1]) {
        const stored = key.slice(key.indexOf(start) + start.length);
        const scope = entry.limit.currentScope(stored);
        if (scope !== stored)
          pipeline.change('move', [
            { ...entry, scope: stored },
            { ...entry, scope },
          ]);
      }
    } while (cursor !== '0');
    // Operations take effect in order, so this answer shows that the moves have been made.
    if (!(await pipeline.ask('inspect', [entry]))) throw new Error('Redis did not answer.');
    await this.#scan([marker], ['finished', '']);
  }
}
