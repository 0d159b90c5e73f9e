import { crc32 } from 'node:zlib';
import { invalid, isDigest, type MaybePromise } from '@tokenweir/common';
import {
  type Amendment,
  type AmendOutcome,
  type Limit,
  type LimitEntry,
  LimitError,
  type Reading,
  reversalOf,
  type ScopedAccount,
  type Store,
  type Turn,
  UNAVAILABLE,
  UNAVAILABLE_READING,
} from '@tokenweir/core/store';
import { type RemoteSettings, RemoteStore } from '@tokenweir/remote';
import { mustNotBeEvicted } from './batch.js';
import { promptReplicas, type RedisClient, type RunScript, scriptRunner } from './client.js';
import { KeyMigration } from './key-migration.js';
import { accountsIn, addGrantIds } from './listing.js';
import { GRANT_IDS_SCRIPT, LIST_SCRIPT, SCAN_SCRIPT, SCRIPT } from './script.js';
import { ShardPipeline } from './shard-pipeline.js';

export interface Settings extends RemoteSettings {
  readonly prefix: string;
  /** 0 keeps everything in one slot. */
  readonly partitions: number;
}

const FORMAT = 'v1';

export class RedisStore extends RemoteStore<ShardPipeline> implements Store<true> {
  readonly #client: RedisClient;
  readonly #run: RunScript;
  readonly #scan: RunScript;
  readonly #list: RunScript;
  readonly #settings: Settings;
  /** There is one for each partition that has been used. */
  readonly #pipelines: ShardPipeline[] = [];
  readonly #migrations = new Map<ShardPipeline, KeyMigration>();

  constructor(client: RedisClient, settings: Settings) {
    super('Redis', settings.onStoreError);
    this.#client = client;
    this.#run = scriptRunner(client, SCRIPT);
    this.#scan = scriptRunner(client, SCAN_SCRIPT);
    this.#list = scriptRunner(client, LIST_SCRIPT);
    this.#settings = settings;
  }

  override define(limits: readonly Limit[]): void {
    const unsplittable = this.#settings.partitions > 0 && limits.find(({ by }) => !by.includes('key'));
    if (unsplittable) {
      throw invalid(
        `by of limit "${unsplittable.name}"`,
        "'key' or a list with it, for shardBy: 'key' to split it",
        unsplittable.options.by,
      );
    }
    super.define(limits);
    for (const migration of this.#migrations.values()) migration.start(limits);
  }

  override reserve(entries: readonly LimitEntry[], now: number, rank?: number, turn?: Turn): MaybePromise<Reading> {
    const groups = this.groupsOf(entries);
    if (groups.length > 1) return this.#reserveApart(entries, groups, now, rank, turn);
    return super.reserve(entries, now, rank, turn);
  }

  override async inspect(entries: readonly LimitEntry[], now: number): Promise<Reading> {
    return merge(entries, await Promise.all(this.groupsOf(entries).map((group) => super.inspect(group, now))));
  }

  async amend(amendment: Amendment): Promise<AmendOutcome> {
    const entry = amendment.entries[0]!;
    const pipeline = this.linkOf(entry);
    const migration = this.#migrations.get(pipeline)!;
    // An account that is still to be moved here may have terms too, and two sets of them cannot be merged.
    if (migration.isRunning && isDigest(entry.scope)) {
      await migration.wait();
      if (migration.isRunning) return 'unavailable';
    }
    if (pipeline.isDown || (pipeline.evictsAnyKey && !this.#acceptsEviction())) return 'unavailable';
    return pipeline.amend(amendment);
  }

  /** Resolves once no failover can lose the amendments that Redis has answered. */
  async flush(): Promise<void> {
    await Promise.all(this.links.flatMap(({ confirmations }) => confirmations));
  }

  async *list(limit: Limit, scope: string | undefined, withGrantIds = false): AsyncGenerator<ScopedAccount[]> {
    // A scope may be a hash, so it does not say which partition has it.
    for (let partition = 0; partition < Math.max(this.#settings.partitions, 1); partition++) {
      const pipeline = this.#pipelineAt(partition);
      // A search would miss an account that is moved under it, or find it twice, and a copy has to be exact.
      const migration = this.#migrations.get(pipeline)!;
      while (withGrantIds && migration.isRunning) await migration.wait();
      if (!(await pipeline.confirm())) throw new LimitError(UNAVAILABLE);
      for await (const accounts of accountsIn(pipeline, this.#list, limit, scope)) {
        if (withGrantIds) await addGrantIds(pipeline, scriptRunner(this.#client, GRANT_IDS_SCRIPT), limit, accounts);
        yield accounts;
      }
    }
  }

  leaveQueue(entry: LimitEntry): void {
    const pipeline = this.linkOf(entry);
    if (!pipeline.isDown) pipeline.change('leaveQueue', [entry]);
  }

  protected linkOf({ caller }: LimitEntry): ShardPipeline {
    const { partitions } = this.#settings;
    return this.#pipelineAt(partitions === 0 ? 0 : crc32(caller.key) % partitions);
  }

  protected override groupsOf(entries: readonly LimitEntry[]): (readonly LimitEntry[])[] {
    if (this.#settings.partitions === 0) return [entries];
    const pipelines = entries.map((entry) => this.linkOf(entry));
    return [...new Set(pipelines)].map((pipeline) => entries.filter((_, index) => pipelines[index] === pipeline));
  }

  /** A budget that Redis may evict is no hard stop, so its calls are refused as in an outage. */
  protected override check(reading: Reading, { evictsAnyKey }: ShardPipeline): Reading {
    const isAtRisk = evictsAnyKey && reading.meters.some(({ entry }) => mustNotBeEvicted(entry.limit));
    if (!isAtRisk || this.#acceptsEviction()) return reading;
    if (reading.outcome === 'reserved') this.undo(reading);
    return UNAVAILABLE_READING;
  }

  /** A route may know the caller by another key than the app does, and its call then spans partitions. */
  async #reserveApart(
    entries: readonly LimitEntry[],
    groups: readonly (readonly LimitEntry[])[],
    now: number,
    rank: number | undefined,
    turn: Turn | undefined,
  ): Promise<Reading> {
    const readings = await Promise.all(groups.map((group) => this.reserve(group, now, rank, turn)));
    if (readings.every(({ outcome }) => outcome === 'reserved')) return merge(entries, readings);
    const reserved = readings.flatMap(({ outcome, meters }) => (outcome === 'reserved' ? meters : []));
    const reversals = reserved.map((status) => reversalOf(status, now));
    this.apply(reversals, this.host.clock.now());
    return merge(entries, readings);
  }

  /** Warns that Redis may evict any key, and says whether to carry on. */
  #acceptsEviction(): boolean {
    const message =
      'Redis has an allkeys-* maxmemory-policy, so it may evict budgets and forget their spend. Set the policy to noeviction or volatile-lru. ' +
      "Until then grants, overrides and calls under a budget are refused, unless onStoreError is 'allow'.";
    this.host.warn({ code: 'store_evicts_budgets', message });
    return this.#settings.onStoreError === 'allow';
  }

  #pipelineAt(partition: number): ShardPipeline {
    this.#pipelines[partition] ??= this.#openPipeline(partition);
    return this.#pipelines[partition];
  }

  #openPipeline(partition: number): ShardPipeline {
    const { prefix, partitions, timeoutMs, leaseMs, time } = this.#settings;
    const migrate = (): void => migration.start(Object.values(this.limits));
    const pipeline = this.addLink(
      (listener) =>
        new ShardPipeline({
          ...listener,
          run: this.#run,
          promptReplicas: (count) => promptReplicas(this.#client, count),
          host: this.host,
          keyStart: `{${prefix}${partitions === 0 ? '' : `:${partition}`}}:${FORMAT}:`,
          timeoutMs,
          leaseMs,
          usesServerTime: time !== 'limiter',
          onUp() {
            migrate();
            listener.onUp();
          },
        }),
    );
    const migration = new KeyMigration(pipeline, this.#scan, this.host);
    this.#migrations.set(pipeline, migration);
    migrate();
    return pipeline;
  }
}

/** One reading of `entries`, from the readings of its groups. It is reserved only if all of those are. */
function merge(entries: readonly LimitEntry[], readings: readonly Reading[]): Reading {
  const worst =
    readings.find(({ outcome }) => outcome === 'unavailable') ??
    readings.find(({ outcome }) => outcome === 'unreserved');
  if (worst?.outcome === 'unavailable') return worst;
  const statuses = new Map(readings.flatMap(({ meters }) => meters.map((status) => [status.entry, status])));
  return { outcome: worst?.outcome ?? 'reserved', meters: entries.map((entry) => statuses.get(entry)!) };
}
