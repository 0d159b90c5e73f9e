import type { MaybePromise } from '@tokenweir/common';
import {
  type Limit,
  type LimitEntry,
  type Reading,
  reversalOf,
  type StoreHost,
  type Turn,
  underLimit,
} from '@tokenweir/core/store';
import { Fallback, needsStore } from './fallback.js';
import type { Link, LinkListener } from './link.js';
import type { OnStoreError } from './options.js';

const MEANWHILE: Readonly<Record<OnStoreError, string>> = {
  fallback: 'each process keeps rates by itself, and calls under a budget get 503',
  allow: 'calls are not limited',
  refuse: 'calls get 503',
};

/** How long `close` waits for the server to confirm the last settlements. */
const CLOSE_WAIT_MS = 5000;

/** When every address of a host fails, as both of `localhost` may, Node's error has no message of its own. */
function reasonFor(cause: unknown): string {
  return cause instanceof AggregateError ? cause.errors.join('; ') : String(cause);
}

/** A store on a server, which may be down. It then decides as `onStoreError` says, and tells the server afterwards. */
export abstract class RemoteStore<OwnLink extends Link> {
  readonly isRemote = true;
  readonly isLasting = true;
  /** The limits by id, as they were last defined. */
  protected readonly limits: Limit[] = [];
  /** Those that have been opened. */
  protected readonly links: OwnLink[] = [];
  protected host!: StoreHost;
  readonly #server: string;
  readonly #onStoreError: OnStoreError;
  #fallback!: Fallback;
  /** Each outage has a warning of its own. Links that are down together share one. */
  #outages = 0;

  /** `server` is its name in warnings. */
  constructor(server: string, onStoreError: OnStoreError) {
    this.#server = server;
    this.#onStoreError = onStoreError;
  }

  protected abstract linkOf(entry: LimitEntry): OwnLink;

  /** Splits entries into groups that have one link each. */
  protected groupsOf(entries: readonly LimitEntry[]): (readonly LimitEntry[])[] {
    return [entries];
  }

  /** Gives what to make of the server's answer to a reservation. */
  protected check(reading: Reading, _link: OwnLink): Reading {
    return reading;
  }

  get isHealthy(): boolean {
    return !this.links.some(({ isDown }) => isDown) && !this.#fallback.hasBacklog;
  }

  open(host: StoreHost): void {
    this.host = host;
    this.#fallback = new Fallback(this.#onStoreError, host);
  }

  define(limits: readonly Limit[]): void {
    this.#fallback.define(limits);
    for (const limit of limits) this.limits[limit.id] = limit;
  }

  /** The entries must have one link. */
  reserve(entries: readonly LimitEntry[], now: number, rank?: number, turn?: Turn): MaybePromise<Reading> {
    const link = this.linkOf(entries[0]!);
    if (link.isDown) return this.#fallback.reserve(entries, now);
    return link.ask('reserve', entries, rank, turn).then((reading) => {
      if (!reading) return this.#fallback.reserve(entries, this.host.clock.now());
      if (reading.outcome === 'unreserved') this.#fallback.noteShortages(reading, now);
      return this.check(reading, link);
    });
  }

  /** The entries must have one link. */
  async inspect(entries: readonly LimitEntry[], now: number): Promise<Reading> {
    const link = this.linkOf(entries[0]!);
    return (link.isDown ? undefined : await link.ask('inspect', entries)) ?? this.#fallback.inspect(entries, now);
  }

  apply(entries: readonly LimitEntry[], now: number): void {
    const fallback = this.#fallback;
    const forServer: LimitEntry[] = [];
    for (const given of entries) {
      const entry = fallback.hasReserved(given) ? fallback.apply(given, now) : given;
      if (!entry) continue;
      const { isDown } = this.linkOf(entry);
      // In an outage, plain charges are summed for each meter. Other changes wait one by one, which is bounded
      // because they belong to leases from before the outage.
      if (isDown && entry.charge > 0 && entry.hold === 0 && entry.opens === 0) {
        fallback.addToBacklog(entry, now);
        continue;
      }
      // A refund cannot take a meter below zero, so the server needs the backlog's charges before it.
      if (entry.charge < 0 && fallback.hasBacklog) this.#deliver(entry, now);
      forServer.push(entry);
    }
    if (forServer.length > 0)
      for (const group of this.groupsOf(forServer)) this.linkOf(group[0]!).change('apply', group);
  }

  async close(): Promise<void> {
    // Money that was spent in an outage is waited for, as settlements are.
    for (const entry of this.#fallback.meters.filter(needsStore)) this.#deliver(entry, this.host.clock.now());
    this.#fallback.close();
    await Promise.all(this.links.map((link) => link.close(CLOSE_WAIT_MS)));
    if (this.links.some(({ backlog }) => backlog > 0)) {
      const message = `The limiter closed before ${this.#server} confirmed its last settlements, so those calls may be charged estimates. Close the limiter before its connection to ${this.#server}.`;
      this.host.warn({ code: 'store_closed_early', message });
    }
  }

  /** Makes a link with `open`, and follows it from now on. */
  protected addLink(open: (listener: LinkListener) => OwnLink): OwnLink {
    const link: OwnLink = open({
      upToDate: (entry) => this.#upToDate(entry),
      onDown: (cause) => {
        this.#fallback.takeOver(this.host.clock.now());
        const message = `${this.#server} cannot be used. Until it can, ${MEANWHILE[this.#onStoreError]} (onStoreError: '${this.#onStoreError}'). Check the server and the connection to it. ${reasonFor(cause)}`;
        if (this.links.every((other) => other === link || !other.isDown)) this.#outages++;
        this.host.warn({ code: 'store_unavailable', message, cause }, `outage ${this.#outages}`);
      },
      onOrphan: (reading) => this.undo(reading),
      onUp: () => this.#catchUp(link),
    });
    this.links.push(link);
    return link;
  }

  /** Takes back a reservation that the server has made. */
  protected undo({ meters }: Reading): void {
    const reversals = meters.map((status) => this.#upToDate(reversalOf(status, this.host.clock.now())));
    this.linkOf(reversals[0]!).change('apply', reversals);
  }

  /** Sends a server that is back its backlog. Money goes before any new reservation. */
  async #catchUp(link: OwnLink): Promise<void> {
    const backlog = (): LimitEntry[] => this.#fallback.meters.filter((entry) => this.linkOf(entry) === link);
    for (const entry of backlog().filter(needsStore)) this.#deliver(entry, this.host.clock.now());
    // Reservations that were given up on may have landed and filled the rates. Answers come in order, so an empty question
    // waits until those have been seen and taken back.
    await link.ask('inspect', []);
    for (const entry of backlog()) this.#deliver(entry, this.host.clock.now());
  }

  /**
   * Sends the server what the meter of `entry` was charged in an outage. Every process has been admitting at the whole rate,
   * so a rate is only filled up. A debt would turn a short outage into a long one.
   */
  #deliver(entry: LimitEntry, now: number): void {
    const total = this.#fallback.take(entry, now);
    if (total) this.linkOf(total).change(needsStore(total) ? 'apply' : 'fill', [this.#upToDate(total)]);
  }

  /** An entry's limit may have been replaced while the entry waited. */
  #upToDate(entry: LimitEntry): LimitEntry {
    return underLimit(this.limits[entry.limit.id]!, entry);
  }
}
