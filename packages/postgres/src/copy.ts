import { invalid } from '@tokenweir/common';
import type { Limiter } from '@tokenweir/core';
import { doorOf } from '@tokenweir/core/internal';
import { forfeitHolds, type Limit, type ScopedAccount } from '@tokenweir/core/store';
import { type Database, migrate, type RunScript } from '@tokenweir/sql';
import { Row, savesOf } from './accounts.js';
import { boundsOf, idOf } from './encoding.js';
import type { Tables } from './tables.js';

/** The old store may take a while over each page, and there may be millions of accounts. */
const TIME_LIMITS = { timeoutMs: 3_600_000, maxIdleMs: 60_000 };

/** Copies all the accounts of a limiter's limits, in one transaction. It gives their number for each limit. */
export async function copyAccounts(from: Limiter, database: Database, tables: Tables): Promise<Record<string, number>> {
  const { store, limits } = doorOf(from);
  if (!store.list) throw invalid("the limiter's store", 'one that can list its meters', 'one with no list()');
  const counts = new Map<string, number>();
  await migrate(database, tables.schema);
  await database.transact(TIME_LIMITS, async (run) => {
    await run([tables.lockAll()]);
    for (const limit of limits) {
      await requireUnused(run, tables, limit);
      let count = 0;
      for await (const accounts of store.list!(limit, undefined, true)) {
        const rows = accounts.map((account) => rowOf(limit, account));
        const saves = savesOf(tables, rows, { process: '', now: from.clock.now() });
        if (saves.length > 0) await run(saves);
        count += rows.length;
      }
      counts.set(limit.name, count);
    }
    return [];
  });
  return Object.fromEntries(counts);
}

/** Two records of one balance cannot be merged, and a second copy must not undo the spend since the first. */
async function requireUnused(run: RunScript, tables: Tables, { name }: Limit): Promise<void> {
  const { after, before } = boundsOf(name);
  const [found] = await run([tables.readPage(after, before, 1, false)]);
  if (found!.length > 0)
    throw new Error(`tokenweir: PostgreSQL already has meters of limit "${name}", so nothing was copied.`);
}

function rowOf(limit: Limit, [scope, account]: ScopedAccount): Row {
  // A key may have both a plain and a hashed account. They are kept apart here, and the store merges them when it starts.
  const row = new Row(idOf(limit.name, scope));
  // A store in this process gives the accounts that it goes on using.
  row.account = structuredClone(account);
  forfeitHolds(row.account);
  row.isChanged = true;
  row.hasGrantIds = account.grantIds !== undefined;
  return row;
}
