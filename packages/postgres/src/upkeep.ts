/** Work on accounts that no call asks for. Each function does one page, and returns whether there may be more. */

import { advance, forfeitHolds, type Limit, mergeInto, msUntilEmpty } from '@tokenweir/core/store';
import { Row, savesOf } from './accounts.js';
import { boundsOf, idOf, type SafeJson, scopeIn, toJson } from './encoding.js';
import type { Session } from './session.js';
import type { Cell } from './tables.js';

const PAGE_SIZE = 200;
const HOUR_MS = 3_600_000;
/** An account that is in use is looked at no more often than this. */
const LEAST_WAIT_MS = 60_000;
/** Calls never bring the next look forward, so this is the longest that an empty account can stay. */
const LONGEST_WAIT_MS = 7 * 24 * HOUR_MS;

/** Deletes accounts that have become empty, and says when to look at the others again. */
export async function sweep(session: Session): Promise<boolean> {
  const { tables } = session;
  let count = 0;
  await session.transact(async (run) => {
    const { results, presence } = await session.ask(run, [tables.takeDue(session.time, PAGE_SIZE)]);
    const { now } = presence;
    const rows = results[0]!.map((found) => lockedRow(found.id as SafeJson).load(found, presence));
    const later: Cell[] = [];
    for (const row of rows) {
      const waitMs = row.account?.holders ? HOUR_MS : row.account ? msUntilEmpty(row.account, now) : 0;
      if (waitMs > 0) later.push([row.id, toJson(now + Math.min(Math.max(waitMs, LEAST_WAIT_MS), LONGEST_WAIT_MS))]);
      else row.isChanged = true;
    }
    count = rows.length;
    const postponing = later.length > 0 ? [tables.set('due_at', later)] : [];
    return [...postponing, ...savesOf(tables, rows, presence), tables.forgetProcesses(session.time)];
  });
  return count === PAGE_SIZE;
}

/** Moves the accounts of a limit that now hashes its keys from their plain scopes to the hashed ones. */
export async function moveToHashed(session: Session, limit: Limit): Promise<boolean> {
  const { tables } = session;
  const { after, before } = boundsOf(limit.name);
  let count = 0;
  await session.transact(async (run) => {
    const [found] = await run([tables.findUnhashed(after, before, PAGE_SIZE)]);
    count = found!.length;
    if (count === 0) return undefined;
    const moves = found!.map(({ id }) => ({
      from: lockedRow(id as SafeJson),
      to: lockedRow(idOf(limit.name, limit.currentScope(scopeIn(id!)))),
    }));
    const rows = moves.flatMap(({ from, to }) => [from, to]);
    for (const row of rows) row.hasGrantIds = true;
    const { presence } = await session.load(run, new Map(rows.map((row) => [row.id, row])));
    for (const { from, to } of moves) move(from, to, presence.now);
    return savesOf(tables, rows, presence);
  });
  return count === PAGE_SIZE;
}

function move(from: Row, to: Row, now: number): void {
  const { account } = from;
  if (!account) return;
  // Its calls would be settled under the plain scope.
  forfeitHolds(account);
  if (to.account) {
    advance(account, now);
    advance(to.account, now);
    mergeInto(to.account, account);
  }
  to.account ??= account;
  from.account = undefined;
  from.isChanged = to.isChanged = true;
}

function lockedRow(id: SafeJson): Row {
  const row = new Row(id);
  row.isLocked = true;
  return row;
}
