import { type Account, msUntilEmpty, noteHolds, recoverHolds } from '@tokenweir/core/store';
import type { TextRow } from '@tokenweir/sql';
import { type SafeJson, toJson } from './encoding.js';
import type { Cell, Tables } from './tables.js';

/** What a transaction knows of the time, and of the processes that use the store. */
export interface Presence {
  readonly now: number;
  /** The id of this process. */
  readonly process: string;
  readonly isAlive: (process: string) => boolean;
  /** After an outage every lease may have run out. So for one lease period, no further process is taken for dead. */
  readonly isInGrace: boolean;
}

/** One account's row in a transaction. */
export class Row {
  readonly id: SafeJson;
  /** It is `undefined` until something is stored. */
  account: Account | undefined;
  isLocked = false;
  isChanged = false;
  /** A balance may have thousands of ids. So they have a column of their own, which calls neither read nor write. */
  hasGrantIds = false;
  #isStored = false;

  constructor(id: SafeJson) {
    this.id = id;
  }

  /** Whether only the lock has made it. */
  get isPlaceholder(): boolean {
    return this.isLocked && !this.#isStored;
  }

  load({ account: json, grant_ids: grantIds }: TextRow, { isAlive, isInGrace, now }: Presence): this {
    if (!json) return this;
    const account: Account = JSON.parse(json);
    // The ids outlast their terms if a call finds that those have ended.
    if (grantIds && account.terms) account.grantIds = JSON.parse(grantIds);
    const keepsHolds = (id: string): boolean => isAlive(id) || (isInGrace && !account.holders![id]!.forfeit);
    this.isChanged = recoverHolds(account, keepsHolds, now) && this.isLocked;
    this.account = account;
    this.#isStored = true;
    return this;
  }
}

/** The statements that save the rows which have changed, and delete those that are empty. */
export function savesOf(
  tables: Tables,
  rows: Iterable<Row>,
  { process, now }: Pick<Presence, 'process' | 'now'>,
): string[] {
  const accounts: Cell[] = [];
  const grantIds: Cell[] = [];
  const emptied: SafeJson[] = [];
  for (const row of rows) {
    const { id, account } = row;
    if (row.isChanged && account) noteHolds(account, process);
    if (!row.isChanged) {
      if (row.isPlaceholder) emptied.push(id);
    } else if (!account || msUntilEmpty(account, now) === 0) {
      emptied.push(id);
    } else {
      if (row.hasGrantIds) grantIds.push([id, toJson(account.grantIds ?? [])]);
      accounts.push([id, toJson(account.grantIds ? { ...account, grantIds: undefined } : account)]);
    }
  }
  const statements: string[] = [];
  if (accounts.length > 0) statements.push(tables.set('account', accounts));
  if (grantIds.length > 0) statements.push(tables.set('grant_ids', grantIds));
  if (emptied.length > 0) statements.push(tables.remove(emptied));
  return statements;
}
