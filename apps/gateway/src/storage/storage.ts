import type { Store } from 'tokenweir';
import type { LedgerOptions } from 'tokenweir/ledger';

/** Runs one statement. A change is on disk by the time that it resolves. */
export interface Sql {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
}

/** A server that keeps meters for several processes. */
export interface Meters {
  storeFor(prefix: string): Store;
  close(): Promise<void>;
}

/** Where the gateway keeps its meters, its ledger, and its keys and teams. */
export interface Storage {
  readonly store: Store;
  /** For the targets' own limits. */
  readonly upstreamStore: Store;
  readonly ledger: Pick<LedgerOptions, 'db' | 'spool'>;
  /** For keys and teams. On PostgreSQL it never waits for a connection that the meters or the ledger use. */
  readonly sql: Sql;
  /** Whether other processes may use it too. */
  readonly isShared: boolean;
  /** Call it once the limiter and the ledger have been closed. */
  close(): Promise<void>;
}
