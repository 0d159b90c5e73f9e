import type { Period } from '../limits/period.js';
import type { Terms } from '../limits/quota.js';
import type { Account } from '../meters/account.js';
import type { ScopedAccount } from './store.js';

type SavedAccount = [
  scope: string,
  cells: number[],
  margin?: number,
  terms?: Terms | null,
  grantIds?: string[] | null,
  credit?: Account['credit'],
];

/**
 * One line of the journal. A later account replaces an earlier one of the same limit and scope. If it has terms and no
 * grant ids, it keeps the earlier one's ids.
 */
interface Line extends Pick<Account, 'units' | 'period'> {
  readonly limit: string;
  readonly accounts: SavedAccount[];
}

/** Turns accounts into the journal's lines, and back. */
export class AccountLines {
  /** The scope under which each list of grant ids has been written. A grant makes a new list. */
  readonly #writtenIds = new WeakMap<string[], string>();

  read(text: string, tableOf: (limit: string) => Map<string, Account>): void {
    const { limit, units, period, accounts }: Line = JSON.parse(text);
    const table = tableOf(limit);
    for (const [scope, cells, margin, terms, grantIds, credit] of accounts) {
      const account: Account = { units, period, cells };
      if (margin) account.margin = margin;
      if (terms) Object.assign(account, { terms, grantIds: grantIds ?? table.get(scope)?.grantIds });
      if (credit) account.credit = credit;
      table.set(scope, account);
    }
  }

  inFull(limit: string, accounts: readonly ScopedAccount[]): Buffer {
    return linesOf(limit, accounts, ([, { grantIds }]) => grantIds ?? []);
  }

  /** An account may have thousands of grants, so their ids are not written again with each call that it pays for. */
  ofChanges(limit: string, accounts: readonly ScopedAccount[]): Buffer {
    return linesOf(limit, accounts, ([scope, { grantIds }]) => {
      if (!grantIds) return [];
      if (this.#writtenIds.get(grantIds) === scope) return undefined;
      this.#writtenIds.set(grantIds, scope);
      return grantIds;
    });
  }
}

/** Accounts share a line if they have the same units and period. Those differ by anchor, and after a limit has changed. */
function linesOf(
  limit: string,
  accounts: readonly ScopedAccount[],
  idsOf: (scoped: ScopedAccount) => string[] | undefined,
): Buffer {
  const byPeriod = new Map<Period, Line[]>();
  for (const scoped of accounts) {
    const [scope, { units, period, cells, margin = 0, terms, credit }] = scoped;
    const plain: SavedAccount = margin ? [scope, cells, margin] : [scope, cells];
    const saved: SavedAccount = terms || credit ? [scope, cells, margin, terms, idsOf(scoped), credit] : plain;
    const lines = byPeriod.get(period) ?? [];
    const line = lines.find((each) => each.units === units || `${each.units}` === `${units}`);
    if (line) line.accounts.push(saved);
    else byPeriod.set(period, [...lines, { limit, units, period, accounts: [saved] }]);
  }
  const texts = [...byPeriod.values()].flat().map((line) => `${JSON.stringify(line)}\n`);
  return Buffer.from(texts.join(''));
}
