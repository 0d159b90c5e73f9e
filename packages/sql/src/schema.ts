import type { Database } from './database.js';

export interface Schema {
  /** Whose tables they are, for messages. */
  readonly owner: string;
  /** The table that has their version. Its name is ready for SQL. */
  readonly versionTable: string;
  /**
   * The statements that bring the tables from each version to the next. Users' databases have run them, so a change is a new
   * entry, and never an edit.
   */
  readonly migrations: readonly string[];
}

/** Any number would do, as long as every release takes the same one. These are the bytes of "tokenwei". */
const LOCK_ID = '8390042714203710825';

/** It is one statement, and so one transaction. Processes that start together take turns, and the later ones find it done. */
function migration({ versionTable, migrations }: Schema): string {
  const steps = migrations.map(
    (statements, index) => `if not exists (select from ${versionTable} where version > ${index}) then
      ${statements}
      insert into ${versionTable} values (${index + 1});
    end if;`,
  );
  return `do $$ begin
    perform pg_advisory_xact_lock(${LOCK_ID});
    create table if not exists ${versionTable} (version integer primary key);
    ${steps.join('\n')}
  end $$`;
}

/** Tables further down the `search_path` are another app's. */
const FIND_TABLE = `select to_regclass(quote_ident(current_schema()) || '.' || $1)::text as name`;

export class NewerSchemaError extends Error {
  constructor({ owner, migrations }: Schema, version: number) {
    super(
      `The ${owner}'s tables are at version ${version}, and this release knows only up to ${migrations.length}. Upgrade tokenweir.`,
    );
  }
}

async function versionOf(database: Database, { versionTable }: Schema, signal?: AbortSignal): Promise<number> {
  const [table] = await database.run({ text: FIND_TABLE, values: [versionTable] }, signal);
  if (!table?.name) return 0;
  const [row] = await database.run({ text: `select max(version)::text as version from ${versionTable}` }, signal);
  return Number(row?.version);
}

/** Creates or upgrades the tables. It only reads if they are up to date, so the role then needs no right to create any. */
export async function migrate(database: Database, schema: Schema, signal?: AbortSignal): Promise<void> {
  const version = await versionOf(database, schema, signal);
  if (version > schema.migrations.length) throw new NewerSchemaError(schema, version);
  if (version < schema.migrations.length) await database.run({ text: migration(schema) }, signal);
}
