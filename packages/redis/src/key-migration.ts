import { within } from '@tokenweir/common';
import type { Limit, StoreHost } from '@tokenweir/core/store';
import type { RunScript } from './client.js';
import type { ShardPipeline } from './shard-pipeline.js';

/** Operations on hashed scopes wait this long for a search at most. What it finds later is added to the spend since. */
const MAX_WAIT_MS = 1000;

type Step = [cursor: string, keys: string[]] | null;

/**
 * Moves one hash slot's accounts from plain names to hashed ones, once for each limit. Format 1 kept secrets in plain
 * names, and so does a limiter until `hashKeys` is set. Asking for each old name would send every secret to Redis.
 */
export class KeyMigration {
  readonly #pipeline: ShardPipeline;
  readonly #scan: RunScript;
  readonly #host: StoreHost;
  /** The markers of the limits that have been searched, or are being searched. */
  readonly #begun = new Set<string>();
  readonly #searches = new Set<Promise<void>>();

  constructor(pipeline: ShardPipeline, scan: RunScript, host: StoreHost) {
    this.#pipeline = pipeline;
    this.#scan = scan;
    this.#host = host;
  }

  get isRunning(): boolean {
    return this.#searches.size > 0;
  }

  /** Resolves once the running searches have ended, or have been waited for long enough. */
  async wait(): Promise<void> {
    await within(MAX_WAIT_MS, Promise.all(this.#searches), () => []);
  }

  /** Begins one search for all those of `limits` that still need it. */
  start(limits: readonly Limit[]): void {
    const due = limits.filter((limit) => limit.by.length > 0 && !this.#begun.has(this.#markerOf(limit)));
    if (due.length === 0 || this.#pipeline.isDown) return;
    const markers = due.map((limit) => this.#markerOf(limit));
    for (const marker of markers) this.#begun.add(marker);
    const search: Promise<void> = this.#search(due, markers)
      // The warning waits for operations that are held back until the search ends, so the search cannot wait for it.
      .catch((cause: unknown) => void this.#fail(markers, cause))
      .finally(() => this.#searches.delete(search));
    this.#searches.add(search);
    this.#pipeline.holdHashedScopes(this.wait());
  }

  #markerOf({ name, hashesAllKeys }: Limit): string {
    return `${this.#pipeline.keyStart}hashed:${hashesAllKeys ? 'all' : 'secrets'}:${encodeURIComponent(name)}`;
  }

  async #search(limits: readonly Limit[], markers: string[]): Promise<void> {
    const pipeline = this.#pipeline;
    // A client may put a prefix of its own before every key.
    const pattern = `*${pipeline.keyStart.replace(/[*?[\]\\]/g, '\\$&')}limit:*`;
    let cursor = '0';
    do {
      const step = (await this.#scan(markers, [cursor, pattern])) as Step;
      if (!step || pipeline.isClosed) return;
      cursor = String(step[0]);
      for (const limit of limits) this.#moveAmong(step[1], limit);
    } while (cursor !== '0');
    // The moves are ahead of all that has been held back, so that need not wait for the markers.
    this.#mark(markers).catch((cause: unknown) => this.#fail(markers, cause));
  }

  #moveAmong(keys: readonly string[], limit: Limit): void {
    const start = this.#pipeline.keyOf({ limit, scope: '' });
    const scopes = keys.filter((key) => key.includes(start)).map((key) => key.slice(key.indexOf(start) + start.length));
    const plain = scopes.filter((scope) => limit.currentScope(scope) !== scope);
    if (plain.length > 0) this.#pipeline.moveFirst(limit, plain);
  }

  async #mark(markers: string[]): Promise<void> {
    if (!(await this.#pipeline.confirm())) throw new Error('Redis did not answer.');
    await this.#scan(markers, ['finished', '']);
  }

  async #fail(markers: readonly string[], cause: unknown): Promise<void> {
    for (const marker of markers) this.#begun.delete(marker);
    // An outage has a warning of its own, and the search begins again when it ends.
    if (this.#pipeline.isClosed || !(await this.#pipeline.confirm())) return;
    const message = `Could not search Redis for spend under keys that are now hashed, so those callers may start afresh. Check that the user may run SCAN, and restart one process. ${cause}`;
    this.#host.warn({ code: 'store_migration_failed', message, cause });
  }
}
