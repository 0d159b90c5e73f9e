import { setTimeout as sleep } from 'node:timers/promises';
import { checkFields, invalid } from '@tokenweir/common';
import type { Database } from '@tokenweir/sql';
import { failed } from './warnings.js';

export interface PruneOptions {
  /** Rows whose `at` is earlier than this are deleted. */
  before: Date;
}

const BATCH_ROWS = 1000;

/** It passes over rows that another process is deleting, so neither waits for the other. */
function deletion(table: string): string {
  return `with deleted as (
    delete from ${table} where ctid = any(array(
      select ctid from ${table} where at < to_timestamp($1::float8 / 1000)
      order by at limit ${BATCH_ROWS} for update skip locked))
    returning 1)
  select count(*)::text as count from deleted`;
}

/** Gives the number of rows that it has deleted. It stops early once `isClosed`. */
export async function prune(
  database: Database,
  options: PruneOptions,
  flush: () => Promise<void>,
  isClosed: () => boolean,
): Promise<number> {
  checkFields('the options of prune()', options, ['before']);
  const { before } = options;
  if (!(before instanceof Date) || Number.isNaN(before.getTime())) throw invalid('before', 'a valid Date', before);
  const values = [before.getTime()];
  await flush();

  let total = 0;
  for (const text of ['tokenweir_calls', 'tokenweir_changes'].map(deletion)) {
    while (!isClosed()) {
      const startedAt = performance.now();
      const [row] = await database.run({ text, values }).catch(failed('pruned'));
      const count = Number(row!.count);
      total += count;
      if (count < BATCH_ROWS) break;
      // It rests for as long as it has worked, which leaves most of a busy database to others.
      await sleep(performance.now() - startedAt);
    }
  }
  return total;
}
