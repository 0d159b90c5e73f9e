import type { BaseLogger } from 'pino';
import type { Ledger } from 'tokenweir/ledger';

const EVERY_MS = 600_000;

/** Deletes the ledger's old rows now, and every few minutes, until the function that it gives is called. */
export function enforceRetention(book: Ledger, retentionMs: number, log: BaseLogger): () => void {
  let timer: NodeJS.Timeout | undefined;
  let isStopped = false;

  async function prune(): Promise<void> {
    const before = new Date(Math.max(Date.now() - retentionMs, 0));
    try {
      const rows = await book.prune({ before });
      if (rows > 0) log.info({ rows, before }, 'Deleted old ledger rows.');
    } catch (error) {
      const reason = (error as Error).message;
      log.warn({ code: 'retention_failed', reason }, 'Old ledger rows could not be deleted. It will be tried again.');
    }
    if (!isStopped) timer = setTimeout(prune, EVERY_MS);
  }

  void prune();
  return () => {
    isStopped = true;
    clearTimeout(timer);
  };
}
