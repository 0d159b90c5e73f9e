import type { Claim } from '../claim.js';
import type { Limit } from '../limits/limit.js';
import type { Account } from '../meters/account.js';
import { Table } from '../meters/table.js';
import type { Outcome, Store, StoreHost } from '../store.js';
import { Sweeper } from './sweeper.js';

export class MemoryStore implements Store<false> {
  readonly isRemote = false;
  /** By limit name. */
  protected readonly tables = new Map<string, Table>();
  readonly #tablesById: Table[] = [];
  #sweeper!: Sweeper;
  #maxKeys = 0;

  open({ clock, maxKeys }: StoreHost): void {
    this.#sweeper = new Sweeper(this.tables, clock);
    this.#maxKeys = maxKeys;
  }

  define(limits: readonly Limit[]): void {
    for (const limit of limits) {
      const table = this.tables.get(limit.name) ?? new Table(limit);
      this.tables.set(limit.name, table);
      this.#tablesById[limit.id] = table;
    }
  }

  reserve(claims: readonly Claim[], now: number): Outcome {
    for (const claim of claims) {
      const table = this.#tableOf(claim);
      const account = table.find(claim.scope, now);
      if (!table.fits(claim, account)) return this.inspect(claims, now);
      if (!account && table.accounts.size >= this.#maxKeys) return 'unavailable';
      claim.handle = account;
    }
    for (const claim of claims) {
      const table = this.#tableOf(claim);
      claim.handle ??= table.create(claim.scope, now);
      table.apply(claim, claim.handle as Account);
      table.read(claim, claim.handle as Account);
    }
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
    for (const claim of claims) {
      const table = this.#tableOf(claim);
      // An account is never dropped while a reservation is open on it. Spend is recorded even past `maxKeys`.
      const known = claim.opened > 0 ? (claim.handle as Account) : table.accounts.get(claim.scope);
      const account = known ?? table.create(claim.scope, now);
      table.advance(account, now);
      table.apply(claim, account);
    }
    this.#sweeper.expect(now);
  }

  close(): void | Promise<void> {
    this.#sweeper.stop();
  }

  #tableOf(claim: Claim): Table {
    return this.#tablesById[claim.limit.id]!;
  }
}

/** Keeps the meters in this process, until it ends. It is the default store. */
export function memoryStore(): Store<false> {
  return new MemoryStore();
}
