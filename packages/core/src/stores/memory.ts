import { shorten } from '@tokenweir/common';
import type { Limit } from '../limits/limit.js';
import { withTerms } from '../limits/quota.js';
import { type Account, createAccount, meterOf, RATE } from '../meters/account.js';
import { type Amendment, type AmendOutcome, amend } from '../meters/amendment.js';
import type { Crossing, LimitEntry, Reading } from '../meters/entry.js';
import { apply, inspect, reserve } from '../meters/operations.js';
import { mergeInto, update } from '../meters/upkeep.js';
import { slicesOf } from './slices.js';
import { type ScopedAccount, type Store, type StoreHost, UNAVAILABLE_READING } from './store.js';
import { Sweeper } from './sweeper.js';

const LIST_BATCH = 100;

export class MemoryStore implements Store<false> {
  readonly isRemote = false;
  readonly isLasting: boolean = false;
  /** The accounts, by limit name and then by scope. */
  protected readonly tables: Map<string, Map<string, Account>> = new Map();
  readonly #tablesById: Map<string, Account>[] = [];
  protected host!: StoreHost;
  protected sweeper!: Sweeper;
  /** Thresholds that the present operation has reached. */
  readonly #crossings: Crossing[] = [];
  /** Accounts that the present operation has had to create. They are kept only if it changes them. */
  #created: [entry: LimitEntry, account: Account][] | undefined;

  open(host: StoreHost): void {
    this.host = host;
    this.sweeper = new Sweeper(this.tables, host.clock);
  }

  /** A changed limit applies at once, even to accounts that no call touches. */
  define(limits: readonly Limit[]): void {
    const now = this.host.clock.now();
    for (const limit of limits) {
      for (const account of this.tableOf(limit.name).values()) {
        this.onProgress();
        update(account, limit, limit.period, now);
        for (const quota of limit.fixedQuotas ?? []) {
          account.cells[meterOf(account, quota.unit) + RATE] = withTerms(quota, account.terms, now).rate;
        }
      }
      for (const scope of this.tableOf(limit.name).keys()) {
        this.onProgress();
        const current = limit.currentScope(scope);
        if (current !== scope) this.move(limit, scope, current);
      }
    }
  }

  reserve(entries: readonly LimitEntry[], now: number): Reading {
    const accounts = this.#accountsOf(entries, now);
    const full = this.#created?.find(([{ limit }]) => this.tableOf(limit.name).size >= this.host.maxKeys);
    if (full) {
      const { name } = full[0].limit;
      const message = `The limit "${name}" has reached maxKeys (${this.host.maxKeys}), so callers with new keys get 503. Raise maxKeys, or check that clients cannot choose their own keys.`;
      this.host.warn({ code: 'store_full', message }, name);
      return UNAVAILABLE_READING;
    }
    const reading = reserve(entries, accounts, now, this.#crossings);
    if (reading.outcome === 'reserved') {
      this.keep(entries);
      this.sweeper.expect(now);
    }
    if (this.#crossings.length > 0) this.#announce();
    return reading;
  }

  inspect(entries: readonly LimitEntry[], now: number): Reading {
    return inspect(entries, this.#accountsOf(entries, now), now);
  }

  /** Spend is recorded even past `maxKeys`. */
  apply(entries: readonly LimitEntry[], now: number): void {
    apply(entries, this.#accountsOf(entries, now), now, this.#crossings);
    this.keep(entries);
    this.sweeper.expect(now);
    if (this.#crossings.length > 0) this.#announce();
  }

  amend(amendment: Amendment, now: number): AmendOutcome {
    const outcome = amend(amendment, this.#accountsOf(amendment.entries, now)[0]!, now, this.#crossings);
    if (outcome !== 'repeated' && outcome !== 'outdated') this.keep(amendment.entries);
    this.sweeper.expect(now);
    if (this.#crossings.length > 0) this.#announce();
    return outcome;
  }

  list({ name }: Limit, scope: string | undefined): Iterable<ScopedAccount[]> {
    if (scope === undefined) return slicesOf(this.tableOf(name), LIST_BATCH);
    const account = this.tableOf(name).get(scope);
    return account ? [[[scope, account]]] : [];
  }

  close(): void | Promise<void> {
    this.sweeper.stop();
  }

  protected tableOf(name: string): Map<string, Account> {
    let table = this.tables.get(name);
    if (!table) {
      table = new Map();
      this.tables.set(name, table);
    }
    return table;
  }

  /** Called for each account in a pass over all of them, during which no timer can run. */
  protected onProgress(): void {}

  /** Moves an account from a scope that is a secret to the hash of that. */
  protected move(limit: Limit, from: string, to: string): void {
    const table = this.tableOf(limit.name);
    const [account, existing] = [table.get(from)!, table.get(to)];
    table.delete(from);
    if (existing) mergeInto(existing, account);
    else table.set(to, account);
  }

  /** Keeps the accounts of these entries, which have changed. */
  protected keep(_entries: readonly LimitEntry[]): void {
    if (!this.#created) return;
    for (const [{ limit, scope }, account] of this.#created) this.tableOf(limit.name).set(shorten(scope), account);
    this.#created = undefined;
  }

  #accountsOf(entries: readonly LimitEntry[], now: number): Account[] {
    this.#created = undefined;
    const accounts = new Array<Account>(entries.length);
    for (let index = 0; index < entries.length; index++) {
      const entry = entries[index]!;
      // The entries of one limit usually come together, and need one look-up between them.
      const isAsBefore =
        index > 0 && entry.limit === entries[index - 1]!.limit && entry.scope === entries[index - 1]!.scope;
      accounts[index] = isAsBefore
        ? accounts[index - 1]!
        : (this.#tableFor(entry.limit).get(entry.scope) ?? this.#create(entry, now));
    }
    return accounts;
  }

  #tableFor({ id, name }: Limit): Map<string, Account> {
    this.#tablesById[id] ??= this.tableOf(name);
    return this.#tablesById[id];
  }

  #create(entry: LimitEntry, now: number): Account {
    this.#created ??= [];
    const known = this.#created.find(([{ limit, scope }]) => limit.id === entry.limit.id && scope === entry.scope);
    if (known) return known[1];
    const account = createAccount({ units: entry.limit.units, period: entry.quota.period }, now);
    this.#created.push([entry, account]);
    return account;
  }

  #announce(): void {
    const crossings = this.#crossings.splice(0);
    // A refusal can raise an alert, and then its account has changed too.
    this.#created = undefined;
    this.keep(crossings.map(({ entry }) => entry));
    this.host.announce(crossings);
  }
}

/** Keeps the meters in this process, until it ends. It is the default store. */
export function memoryStore(): Store<false> {
  return new MemoryStore();
}
