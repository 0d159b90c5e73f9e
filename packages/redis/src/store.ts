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
  type StoreHost,
  type Turn,
  UNAVAILABLE,
  UNAVAILABLE_READING,
  underLimit,
} from '@tokenweir/core/store';
import { mustNotBeEvicted } from './batch.js';
import { promptReplicas, type RedisClient, type RunScript, scriptRunner } from './client.js';
import { Fallback, needsRedis, type OnStoreError } from './fallback.js';
import { KeyMigration } from './key-migration.js';
import { accountsIn } from './listing.js';
import { LIST_SCRIPT, SCAN_SCRIPT, SCRIPT } from './script.js';
import { ShardPipeline } from './shard-pipeline.js';

export interface Settings {
  readonly prefix: string;
  /** 0 keeps everything in one slot. */
  readonly partitions: number;
  readonly timeoutMs: number;
  readonly leaseMs: number;
  readonly onStoreError: OnStoreError;
  readonly usesServerTime: boolean;
}

const FORMAT = 'v1';
/** How long `close` waits for the store to confirm the last settlements. */
const CLOSE_WAIT_MS = 5000;

export class RedisStore implements Store<true> {
  readonly isRemote = true;
  readonly isLasting = true;
  readonly #client: RedisClient;
  readonly #run: RunScript;
  readonly #scan: RunScript;
  readonly #list: RunScript;
  readonly #settings: Settings;
  /** There is one for each partition that has been used. */
  readonly #pipelines: ShardPipeline[] = [];
  readonly #migrations = new Map<ShardPipeline, KeyMigration>();
  /** The limits by id, as they were last defined. */
  readonly #limits: Limit[] = [];
  #host!: StoreHost;
  #fallback!: Fallback;

  constructor(client: RedisClient, settings: Settings) {
    this.#client = client;
    this.#run = scriptRunner(client, SCRIPT);
    this.#scan = scriptRunner(client, SCAN_SCRIPT);
    this.#list = scriptRunner(client, LIST_SCRIPT);
    this.#settings = settings;
  }

  get isHealthy(): boolean {
    return !this.#pipelines.some(({ isDown }) => isDown) && !this.#fallback.hasBacklog;
  }

  open(host: StoreHost): void {
    this.#host = host;
    this.#fallback = new Fallback(this.#settings.onStoreError, host);
  }

  define(limits: readonly Limit[]): void {
    const unsplittable = this.#settings.partitions > 0 && limits.find(({ by }) => !by.includes('key'));
    if (unsplittable) {
      throw invalid(
        `by of limit "${unsplittable.name}"`,
        "'key' or a list with it, for shardBy: 'key' to split it",
        unsplittable.options.by,
      );
    }
    this.#fallback.define(limits);
    for (const limit of limits) this.#limits[limit.id] = limit;
    for (const migration of this.#migrations.values()) migration.start(limits);
  }

  reserve(entries: readonly LimitEntry[], now: number, rank?: number, turn?: Turn): MaybePromise<Reading> {
    const groups = this.#byPipeline(entries);
    if (groups.length > 1) return this.#reserveApart(entries, groups, now, rank, turn);
    const pipeline = this.#pipelineOf(entries[0]!);
    if (pipeline.isDown) return this.#fallback.reserve(entries, now);
    return pipeline.ask('reserve', entries, rank, turn).then((reading) => {
      if (!reading) return this.#fallback.reserve(entries, this.#host.clock.now());
      if (reading.outcome === 'unreserved') this.#fallback.noteShortages(reading, now);
      const isAtRisk = pipeline.evictsAnyKey && entries.some(({ limit }) => mustNotBeEvicted(limit));
      return isAtRisk ? this.#distrust(reading) : reading;
    });
  }

  async inspect(entries: readonly LimitEntry[], now: number): Promise<Reading> {
    const readings = this.#byPipeline(entries).map(async (group) => {
      const pipeline = this.#pipelineOf(group[0]!);
      return (pipeline.isDown ? undefined : await pipeline.ask('inspect', group)) ?? this.#fallback.inspect(group, now);
    });
    return merge(entries, await Promise.all(readings));
  }

  apply(entries: readonly LimitEntry[], now: number): MaybePromise<void> {
    const fallback = this.#fallback;
    const forRedis: LimitEntry[] = [];
    for (const given of entries) {
      const entry = fallback.hasReserved(given) ? fallback.apply(given, now) : given;
      if (!entry) continue;
      const { isDown } = this.#pipelineOf(entry);
      // In an outage, plain charges are summed for each meter. Other changes wait one by one, which is bounded
      // because they belong to leases from before the outage.
      if (isDown && entry.charge > 0 && entry.hold === 0 && entry.opens === 0) {
        fallback.addToBacklog(entry, now);
        continue;
      }
      // A refund cannot take a meter below zero, so Redis needs the backlog's charges before it.
      if (entry.charge < 0 && fallback.hasBacklog) this.#deliver(entry, now);
      forRedis.push(entry);
    }
    if (forRedis.length > 0)
      for (const group of this.#byPipeline(forRedis)) this.#pipelineOf(group[0]!).change('apply', group);
  }

  async amend(amendment: Amendment): Promise<AmendOutcome> {
    const entry = amendment.entries[0]!;
    const pipeline = this.#pipelineOf(entry);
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
    await Promise.all(this.#pipelines.flatMap(({ confirmations }) => confirmations));
  }

  async *list(limit: Limit, scope: string | undefined): AsyncGenerator<ScopedAccount[]> {
    // A scope may be a hash, so it does not say which partition has it.
    for (let partition = 0; partition < Math.max(this.#settings.partitions, 1); partition++) {
      const pipeline = this.#pipelineAt(partition);
      if (!(await pipeline.confirm())) throw new LimitError(UNAVAILABLE);
      yield* accountsIn(pipeline, this.#list, limit, scope);
    }
  }

  leaveQueue(entry: LimitEntry): void {
    const pipeline = this.#pipelineOf(entry);
    if (!pipeline.isDown) pipeline.change('leaveQueue', [entry]);
  }

  async close(): Promise<void> {
    this.#fallback.close();
    await Promise.all(this.#pipelines.map((pipeline) => pipeline.close(CLOSE_WAIT_MS)));
    if (this.#pipelines.some(({ backlog }) => backlog > 0)) {
      this.#host.warn({
        code: 'store_closed_early',
        message: 'The limiter closed before Redis confirmed its last settlements.',
      });
    }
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
    this.apply(reversals, this.#host.clock.now());
    return merge(entries, readings);
  }

  /** A budget that Redis may evict is no hard stop, so its calls are refused as in an outage. */
  #distrust(reading: Reading): Reading {
    if (this.#acceptsEviction()) return reading;
    if (reading.outcome === 'reserved') this.#undo(reading);
    return UNAVAILABLE_READING;
  }

  /** Warns that Redis may evict any key, and says whether to carry on. */
  #acceptsEviction(): boolean {
    const message =
      'Redis has an allkeys-* maxmemory-policy, so it may evict budgets and forget their spend. Set the policy to noeviction or volatile-lru. ' +
      "Until then grants, overrides and calls under a budget are refused, unless onStoreError is 'allow'.";
    this.#host.warn({ code: 'store_evicts_budgets', message });
    return this.#settings.onStoreError === 'allow';
  }

  #undo({ meters }: Reading): void {
    const reversals = meters.map((status) => this.#upToDate(reversalOf(status, this.#host.clock.now())));
    this.#pipelineOf(reversals[0]!).change('apply', reversals);
  }

  /** Sends a shard that is back its backlog. Money goes before any new reservation. */
  async #catchUp(pipeline: ShardPipeline): Promise<void> {
    const backlog = (): LimitEntry[] => this.#fallback.meters.filter((entry) => this.#pipelineOf(entry) === pipeline);
    for (const entry of backlog().filter(needsRedis)) this.#deliver(entry, this.#host.clock.now());
    // Reservations that were given up on may have landed and filled the rates. Answers come in order, so an empty question
    // waits until those have been seen and taken back.
    await pipeline.ask('inspect', []);
    for (const entry of backlog()) this.#deliver(entry, this.#host.clock.now());
  }

  /**
   * Sends Redis what the meter of `entry` was charged in an outage. Every process has been admitting at the whole rate, so
   * a rate is only filled up. A debt would turn a short outage into a long one.
   */
  #deliver(entry: LimitEntry, now: number): void {
    const total = this.#fallback.take(entry, now);
    if (total) this.#pipelineOf(total).change(needsRedis(total) ? 'apply' : 'fill', [this.#upToDate(total)]);
  }

  /** An entry's limit may have been replaced while the entry waited. */
  readonly #upToDate = (entry: LimitEntry): LimitEntry => underLimit(this.#limits[entry.limit.id]!, entry);

  #byPipeline(entries: readonly LimitEntry[]): (readonly LimitEntry[])[] {
    if (this.#settings.partitions === 0) return [entries];
    const pipelines = entries.map((entry) => this.#pipelineOf(entry));
    return [...new Set(pipelines)].map((pipeline) => entries.filter((_, index) => pipelines[index] === pipeline));
  }

  #pipelineOf({ caller }: LimitEntry): ShardPipeline {
    const { partitions } = this.#settings;
    return this.#pipelineAt(partitions === 0 ? 0 : crc32(caller.key) % partitions);
  }

  #pipelineAt(partition: number): ShardPipeline {
    this.#pipelines[partition] ??= this.#openPipeline(partition);
    return this.#pipelines[partition];
  }

  #openPipeline(partition: number): ShardPipeline {
    const { prefix, partitions, timeoutMs, leaseMs, usesServerTime } = this.#settings;
    const migrate = (): void => migration.start(Object.values(this.#limits));
    const pipeline: ShardPipeline = new ShardPipeline({
      run: this.#run,
      promptReplicas: (count) => promptReplicas(this.#client, count),
      host: this.#host,
      keyStart: `{${prefix}${partitions === 0 ? '' : `:${partition}`}}:${FORMAT}:`,
      timeoutMs,
      leaseMs,
      usesServerTime,
      upToDate: this.#upToDate,
      onDown: (cause) => {
        this.#fallback.takeOver(this.#host.clock.now());
        const message = `Redis cannot be used, so onStoreError: '${this.#settings.onStoreError}' applies until it can. ${cause}`;
        this.#host.warn({ code: 'store_unavailable', message, cause });
      },
      onOrphan: (reading) => this.#undo(reading),
      onUp: () => {
        migrate();
        this.#catchUp(pipeline);
      },
    });
    const migration = new KeyMigration(pipeline, this.#scan, this.#host);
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
