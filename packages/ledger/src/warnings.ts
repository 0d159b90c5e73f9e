import { randomUUID } from 'node:crypto';
import type { Limiter } from '@tokenweir/core';
import { NewerSchemaError } from '@tokenweir/sql';

/** Node's error for a host with several addresses has a code and no message. */
function reasonOf(cause: unknown): string {
  const { message, code } = (cause ?? {}) as Partial<NodeJS.ErrnoException>;
  return (message || code || String(cause)).replace(/\.?$/, '.');
}

export function failed(action: 'read' | 'pruned' | 'brought up to date'): (cause: unknown) => never {
  return (cause) => {
    throw new Error(`tokenweir: the ledger could not be ${action}. ${reasonOf(cause)}`, { cause });
  };
}

/** Words the ledger's warnings. The limiter raises each once for a subject, so each outage is a new subject. */
export class Warnings {
  readonly #limiter: Limiter;
  #outage = randomUUID();
  #dropped = 0;

  constructor(limiter: Limiter) {
    this.#limiter = limiter;
  }

  writeFailed(cause: unknown): void {
    const code = cause instanceof NewerSchemaError ? 'ledger_schema_newer' : 'ledger_unavailable';
    const mend = cause instanceof NewerSchemaError ? 'Upgrade this process.' : 'Check the database and its rights.';
    const message = `The ledger cannot write to its database, so rows wait in its spool and are missing from totals. ${mend} ${reasonOf(cause)}`;
    this.#warn(code, message, cause);
  }

  spoolFailed(folder: string, cause: unknown): void {
    const message = `The ledger cannot use ${folder}, so rows that wait for the database would not survive a restart. Set \`spool\` to a folder that it can write. ${reasonOf(cause)}`;
    this.#warn('ledger_spool_failed', message, cause, folder);
  }

  spoolIsTemporary(wanted: string, folder: string, cause: unknown): void {
    const message = `The ledger cannot use ${wanted}, so rows will wait for the database in ${folder}, which a reboot may empty. Set \`spool\` to a folder that lasts. ${reasonOf(cause)}`;
    this.#warn('ledger_spool_failed', message, cause, wanted);
  }

  spoolFull(folder: string, maxBytes: number): void {
    const message = `The ledger's spool in ${folder} has reached maxSpoolBytes (${maxBytes}). Further rows wait in memory, and are lost when that is full too. Bring the database back, or raise maxSpoolBytes.`;
    this.#warn('ledger_spool_full', message);
  }

  rejected(lines: readonly string[], path: string | undefined, cause: unknown): void {
    const where = path
      ? `They are kept in ${path}. Rename it to .jsonl to try them again.`
      : `They could not be kept. The first is ${lines[0]}.`;
    const message = `The database rejected ${lines.length} of the ledger's rows, so its totals are too low. ${reasonOf(cause)} ${where}`;
    this.#warn('ledger_rows_rejected', message, cause, randomUUID());
    if (!path) this.dropped(lines.length);
  }

  /** The first loss is reported at once. The total follows with `endOutage`. */
  dropped(count: number): void {
    this.#dropped += count;
    const message =
      'The ledger is losing rows, as neither its database nor its spool takes them. Its totals will be too low. Bring either back.';
    this.#warn('ledger_rows_lost', message);
  }

  endOutage(): void {
    if (this.#dropped > 0) {
      const message = `The ledger has lost ${this.#dropped} of its rows, so its totals are too low. Check them against the provider's bill.`;
      this.#warn('ledger_rows_lost', message, undefined, `${this.#outage} total`);
    }
    this.#dropped = 0;
    this.#outage = randomUUID();
  }

  notIndexed(statement: string, cause: unknown): void {
    const message = `The ledger could not build the index for its feed, so each page reads the whole table. Run this as the table's owner: ${statement}; ${reasonOf(cause)}`;
    this.#warn('ledger_index_missing', message, cause, statement);
  }

  closedEarly(openLeases: number): void {
    const message = `The ledger was closed with ${openLeases} of the limiter's leases open, and goes on recording until none is. Their rows are lost if the database is closed before that. Close the limiter first.`;
    this.#warn('ledger_closed_early', message);
  }

  #warn(code: string, message: string, cause?: unknown, subject: string = this.#outage): void {
    this.#limiter.warn({ code, message, cause }, subject);
  }
}
