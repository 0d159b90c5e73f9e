import type { PgPool, PoolClient, Statement, TextRow } from './types.js';

const CONNECT_TIMEOUT_MS = 10_000;

export function ignore(): void {}

/**
 * The statements that begin a transaction. The server needs the time limits too, as it does not notice a client that has left
 * while it waits for a lock. Under a stricter isolation, a statement would not see what the one before it had waited for.
 */
export function beginning(timeoutMs: number, maxIdleMs: number): string[] {
  return [
    'begin isolation level read committed',
    `set local statement_timeout = ${timeoutMs}`,
    `set local idle_in_transaction_session_timeout = ${maxIdleMs}`,
  ];
}

/** One of a pool's connections, taken for one transaction. Each method rejects as soon as `givenUp` does. */
export class Connection {
  readonly #client: PoolClient;
  #hasEnded = false;

  static async take(pool: PgPool, givenUp: Promise<never>): Promise<Connection> {
    const connecting = connect(pool);
    const client = await Promise.race([connecting, givenUp]).catch((error: unknown) => {
      connecting.then((late) => late.release(), ignore);
      throw error;
    });
    return new Connection(client);
  }

  constructor(client: PoolClient) {
    this.#client = client;
    client.on('error', ignore);
  }

  async begin(timeoutMs: number, maxIdleMs: number, givenUp: Promise<never>): Promise<void> {
    await this.script(beginning(timeoutMs, maxIdleMs), givenUp);
  }

  async send({ text, values }: Statement, givenUp: Promise<never>): Promise<TextRow[]> {
    return (await Promise.race([this.#client.query(text, values), givenUp])).rows as TextRow[];
  }

  async script(statements: readonly string[], givenUp: Promise<never>): Promise<TextRow[][]> {
    // pg gives a list of results only for several statements.
    const results = [await Promise.race([this.#client.query(statements.join(';')), givenUp])].flat();
    return results.map(({ rows }) => rows as TextRow[]);
  }

  /** `last` are statements to send before that, in the same round trip. */
  async end(text: 'commit' | 'rollback', givenUp: Promise<never>, last: readonly string[] = []): Promise<void> {
    await this.script([...last, text], givenUp);
    this.#hasEnded = true;
  }

  /** If its transaction has not ended it is destroyed, so that it keeps neither a place in the pool nor the process. */
  release(): void {
    if (this.#hasEnded) this.#client.off('error', ignore);
    this.#client.release(!this.#hasEnded);
  }
}

/**
 * By default a pool waits for ever on a server that accepts a connection and stays silent, and only the pool can end that
 * attempt. It reads its timeout during `connect()`, so one is set for just that moment.
 */
function connect(pool: PgPool): Promise<PoolClient> {
  const { options = {} } = pool;
  const own = options.connectionTimeoutMillis;
  options.connectionTimeoutMillis = own || CONNECT_TIMEOUT_MS;
  try {
    return pool.connect();
  } finally {
    options.connectionTimeoutMillis = own;
  }
}
