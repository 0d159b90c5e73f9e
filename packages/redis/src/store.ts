import { randomInt } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { invalid, type MaybePromise } from '@tokenweir/common';
import type { Claim, Limit, Outcome, Store, StoreHost } from '@tokenweir/core/internal';
import type { RunScript } from './client.js';
import { Fallback, type OnStoreError } from './fallback.js';
import { Link, undoing } from './link.js';
import { Action } from './script.js';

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
const CLOSE_PATIENCE_MS = 5000;

export class RedisStore implements Store<true> {
  readonly isRemote = true;
  readonly isLasting = true;
  readonly #run: RunScript;
  readonly #settings: Settings;
  readonly #processId = String(randomInt(1, 2 ** 48));
  /** By partition. */
  readonly #links: Link[] = [];
  /** By id, as last defined. */
  readonly #limits: Limit[] = [];
  #host!: StoreHost;
  #fallback!: Fallback;

  constructor(run: RunScript, settings: Settings) {
    this.#run = run;
    this.#settings = settings;
  }

  get isHealthy(): boolean {
    return !this.#links.some(({ isDown }) => isDown);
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
  }

  reserve(claims: readonly Claim[], now: number): MaybePromise<Outcome> {
    if (claims.length === 0) return 'taken';
    const link = this.#linkOf(claims[0]!);
    if (claims.length > 1 && claims.some((claim) => this.#linkOf(claim) !== link))
      return this.#reserveApart(claims, link, now);
    if (link.isDown) return this.#fallback.reserve(claims, now);
    return link.ask(Action.reserve, claims).then((outcome) => {
      if (outcome !== 'taken') return outcome ?? this.#fallback.reserve(claims, this.#host.clock.now());
      for (const claim of claims) claim.handle = undefined;
      link.countOpen(claims.length);
      return outcome;
    });
  }

  async inspect(claims: readonly Claim[], now: number): Promise<Outcome> {
    const outcomes = claims.map(async (claim) => {
      const link = this.#linkOf(claim);
      return (
        (link.isDown ? undefined : await link.ask(Action.inspect, [claim])) ?? this.#fallback.inspect([claim], now)
      );
    });
    return (await Promise.all(outcomes)).includes('unavailable') ? 'unavailable' : 'short';
  }

  apply(claims: readonly Claim[], now: number): void {
    for (const claim of claims) {
      const link = this.#linkOf(claim);
      // A lease from before a change must not take the account back to its old period.
      const current = this.#limits[claim.limit.id]!;
      if (current !== claim.limit && claim.draws.every(({ quota }) => current.units.includes(quota.unit)))
        claim.limit = current;
      if (claim.handle !== undefined) {
        this.#fallback.apply(claim, now);
        if (!link.isDown) this.#deliverOwed();
      } else if (
        link.isDown &&
        claim.opens === 0 &&
        claim.draws.every(({ charge, hold }) => charge >= 0 && hold === 0)
      ) {
        // Plain charges are summed. The other changes are kept one by one, and there are only so many open leases.
        this.#fallback.owe(claim, now);
      } else {
        // A credit stops at nothing used, so what is owed has to go first.
        if (claim.isAdjustment && link.isDown) this.#deliverOwed((owed) => owed.isFor(claim));
        link.apply(claim);
        link.countOpen(claim.opens);
      }
    }
  }

  async close(): Promise<void> {
    this.#fallback.close();
    await Promise.all(this.#links.map((link) => link.close(CLOSE_PATIENCE_MS)));
    if (this.#links.some(({ backlog }) => backlog > 0)) {
      this.#host.warn({
        code: 'store_closed_early',
        message: 'The limiter closed before Redis confirmed its last settlements.',
      });
    }
  }

  /** For a route that knows the caller by another key than the app does, and so spans partitions. */
  async #reserveApart(claims: readonly Claim[], link: Link, now: number): Promise<Outcome> {
    const first = claims.filter((claim) => this.#linkOf(claim) === link);
    const outcome = await this.reserve(first, now);
    const rest = claims.filter((claim) => !first.includes(claim));
    if (outcome !== 'taken') return outcome;
    const restOutcome = await this.reserve(rest, now);
    if (restOutcome !== 'taken') this.apply(first.map(undoing), this.#host.clock.now());
    return restOutcome;
  }

  #deliverOwed(isDue = (claim: Claim): boolean => !this.#linkOf(claim).isDown): void {
    for (const claim of this.#fallback.collect(this.#host.clock.now(), isDue)) this.#linkOf(claim).apply(claim);
  }

  #linkOf({ caller }: Claim): Link {
    const { prefix, partitions, timeoutMs, leaseMs, usesServerTime } = this.#settings;
    const partition = partitions === 0 ? 0 : crc32(caller.key) % partitions;
    this.#links[partition] ??= new Link({
      run: this.#run,
      host: this.#host,
      keyStart: `{${prefix}${partitions === 0 ? '' : `:${partition}`}}:${FORMAT}:`,
      processId: this.#processId,
      timeoutMs,
      leaseMs,
      usesServerTime,
      onDown: (cause) => {
        const message = `Redis is not answering, so onStoreError: '${this.#settings.onStoreError}' applies until it does. ${cause}`;
        this.#host.warn({ code: 'store_unavailable', message, cause });
      },
      onUp: () => this.#deliverOwed(),
    });
    return this.#links[partition];
  }
}
