/** A pg Pool and PGlite are described by their shape, so neither package is imported. */

interface Queryable {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
}

export interface PoolClient extends Queryable {
  release(destroy?: boolean): void;
  on(event: 'error', listener: () => void): unknown;
  off(event: 'error', listener: () => void): unknown;
}

/** A `Pool` from the `pg` package. */
export interface PgPool {
  readonly totalCount: number;
  readonly options?: {
    connectionString?: string | undefined;
    host?: string | undefined;
    port?: number | undefined;
    database?: string | undefined;
    user?: string | undefined;
    options?: string | undefined;
    max?: number | undefined;
    connectionTimeoutMillis?: number | undefined;
  };
  connect(): Promise<PoolClient>;
  on(event: 'error', listener: () => void): unknown;
  off(event: 'error', listener: () => void): unknown;
}

interface PgLiteTransaction {
  exec(text: string): Promise<{ rows: unknown[] }[]>;
  rollback(): Promise<void>;
}

/** The part of PGlite that runs single statements. It can stand for an instance in another thread. */
export interface PgLiteQueries extends Queryable {
  readonly waitReady: Promise<void>;
  readonly dataDir?: string | undefined;
}

/** An instance from the `@electric-sql/pglite` package. */
export interface PgLite extends PgLiteQueries {
  transaction(work: (transaction: PgLiteTransaction) => Promise<void>): Promise<unknown>;
}

export interface Statement {
  readonly text: string;
  readonly values?: unknown[];
  /** Default 10 s. */
  readonly timeoutMs?: number;
}

/** Statements select only text, so that the app's own type parsers cannot change a result. */
export type TextRow = Readonly<Record<string, string | null>>;

/** Sends statements that have no parameters, in one round trip. It gives the rows of each. */
export type RunScript = (statements: readonly string[]) => Promise<TextRow[][]>;
