import type { Claim } from '../claim.js';
import type { Limit } from '../limits/limit.js';
import type { Account } from '../meters/account.js';
import { type Shape, Table } from '../meters/table.js';
import type { Crossing, Outcome, Store, StoreHost } from '../store.js';
import { Sweeper } from './sweeper.js';

export class MemoryStore implements Store<false> {
  readonly isRemote = false;
  readonly isLasting: boolean = false;
  isHealthy = true;
  /** By limit name. */
  protected readonly tables: Map<string, Table> = new Map();
  /** Thresholds reached by the operation under way. They are announced when it is complete. */
  protected readonly crossings: Crossing[] = [];
  protected host!: StoreHost;
  protected sweeper!: Sweeper;
  readonly #tablesById: Table[] = [];

  open(host: StoreHost): void {
    this.host = host;
    this.sweeper = new Sweeper(this.tables, host.clock);
  }

  define(limits: readonly Limit[]): void {
    for (const limit of limits) {
      const table = this.tableFor(limit.name, limit);
      this.#tablesById[limit.id] = table;
      if (limit.fixedQuotas) table.setRates(table.accounts.values(), limit.fixedQuotas, this.host.clock.now());
    }
  }

  reserve(claims: readonly Claim[], now: number): Outcome {
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      const table = this.#tableOf(claim);
      const account = table.find(claim.scope, now);
      if (!table.fits(claim, account)) return this.#refuse(claims, now);
      if (!account && table.accounts.size >= this.host.maxKeys) return 'unavailable';
      claim.handle = account;
    }
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      const table = this.#tableOf(claim);
      claim.handle ??= table.create(claim.scope, now);
      table.apply(claim, claim.handle as Account, this.crossings);
      table.read(claim, claim.handle as Account);
    }
    if (this.crossings.length > 0) this.announce();
    return 'taken';
  }

  inspect(claims: readonly Claim[], now: number): Outcome {
    for (const claim of claims) {
      const table = this.#tableOf(claim);
      table.inspect(claim, table.find(claim.scope, now));
    }
    return 'short';
  }

  apply(claims: readonly Claim[], now: number): void {
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index]!;
      const table = this.#tableOf(claim);
      // An account is never dropped while a reservation is open on it. Spend is recorded even past `maxKeys`.
      const known = claim.opened > 0 ? (claim.handle as Account) : table.accounts.get(claim.scope);
      const account = known ?? table.create(claim.scope, now);
      claim.handle = account;
      table.advance(account, now);
      table.apply(claim, account, this.crossings);
    }
    this.sweeper.expect(now);
    if (this.crossings.length > 0) this.announce();
  }

  close(): void | Promise<void> {
    this.sweeper.stop();
  }

  /** The table of that name, brought to `shape` with what it has used. */
  protected tableFor(name: string, shape: Shape): Table {
    const table = this.tables.get(name) ?? new Table(shape);
    table.reshape(shape);
    this.tables.set(name, table);
    return table;
  }

  protected announce(): void {
    for (const crossing of this.crossings.splice(0)) this.host.onCrossing(crossing);
  }

  #refuse(claims: readonly Claim[], now: number): Outcome {
    this.inspect(claims, now);
    for (const claim of claims) {
      const table = this.#tableOf(claim);
      const account = table.accounts.get(claim.scope);
      if (!account) continue;
      // The caller's plan may have changed, and the wait was worked out by the new one.
      if (!claim.limit.fixedQuotas)
        table.setRates(
          [account],
          claim.draws.map(({ quota }) => quota),
          now,
        );
      table.noteRefusal(claim, account, this.crossings);
    }
    if (this.crossings.length > 0) this.announce();
    return 'short';
  }

  #tableOf(claim: Claim): Table {
    return this.#tablesById[claim.limit.id]!;
  }
}

/** Keeps the meters in this process, until it ends. It is the default store. */
export function memoryStore(): Store<false> {
  return new MemoryStore();
}
