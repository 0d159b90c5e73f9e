import type { Database } from './database.js';

/** A change that earlier releases can live with. It leaves the version alone, and is known by a column that it adds. */
interface Addition {
  readonly table: string;
  readonly column: string;
  readonly statements: string;
}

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
  /** They are made after the migrations. */
  readonly additions?: readonly Addition[];
}

/** Any number would do, as long as every release takes the same one. These are the bytes of "tokenwei". */
const LOCK_ID = '8390042714203710825';

/**
 * Writers queue behind a change that waits for a table, so it soon gives up, and is tried again later. Autovacuum takes a
 * second to give way.
 */
const LOCK_TIMEOUT_MS = 1200;

function isDue({ table, column }: Addition): string {
  return `exists (select from pg_class where oid = to_regclass('${table}')
    and not exists (select from pg_attribute where attrelid = oid and attname = '${column}'))`;
}

/** It is one statement, and so one transaction. Processes that start together take turns, and the later ones find it done. */
function migration({ versionTable, migrations, additions = [] }: Schema): string {
  const steps = migrations.map(
    (statements, index) => `if not exists (select from ${versionTable} where version > ${index}) then
      ${statements}
      insert into ${versionTable} values (${index + 1});
    end if;`,
  );
  return `do $$ begin
    perform pg_advisory_xact_lock(${LOCK_ID});
    set local lock_timeout = ${LOCK_TIMEOUT_MS};
    create table if not exists ${versionTable} (version integer primary key);
    ${steps.join('\n')}
    ${additions.map((each) => `if ${isDue(each)} then ${each.statements} end if;`).join('\n')}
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

async function stateOf(
  database: Database,
  { versionTable, additions = [] }: Schema,
  signal?: AbortSignal,
): Promise<{ version: number; hasAdditions: boolean }> {
  const [table] = await database.run({ text: FIND_TABLE, values: [versionTable] }, signal);
  if (!table?.name) return { version: 0, hasAdditions: false };
  const text = `select max(version)::text as version, (${['false', ...additions.map(isDue)].join(' or ')})::text as due
    from ${versionTable}`;
  const [row] = await database.run({ text }, signal);
  return { version: Number(row?.version), hasAdditions: row?.due === 'false' };
}

/** Creates or upgrades the tables. It only reads if they are up to date, so the role then needs no right to create any. */
export async function migrate(database: Database, schema: Schema, signal?: AbortSignal): Promise<void> {
  const { version, hasAdditions } = await stateOf(database, schema, signal);
  if (version > schema.migrations.length) throw new NewerSchemaError(schema, version);
  if (version < schema.migrations.length || !hasAdditions) await database.run({ text: migration(schema) }, signal);
}
