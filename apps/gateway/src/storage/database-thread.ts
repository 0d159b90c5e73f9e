/** A worker thread that runs PGlite, whose statements would otherwise hold up every call. */

import { parentPort } from 'node:worker_threads';
import { messages, type PGlite } from '@electric-sql/pglite';
import { createBirpc } from 'birpc';
import { openDatabase } from './durable-pglite.js';

/** An error would lose its `code` on the way to the other thread, so a statement's failure is an answer too. */
type Answer = { rows: unknown[] } | { code: string | undefined; message: string };

let db: PGlite;

const thread = {
  async open(folder: string): Promise<void> {
    db = await openDatabase(folder);
  },
  async query(text: string, values?: unknown[]): Promise<Answer> {
    try {
      const { rows } = await db.query(text, values);
      return { rows };
    } catch (error) {
      const { code, message, severity } = error as messages.DatabaseError;
      if (error instanceof messages.DatabaseError && severity === 'ERROR') return { code, message };
      // PostgreSQL has to recover from anything worse, which it does only when it starts. This ends the thread.
      queueMicrotask(() => {
        throw new Error(message);
      });
      throw error;
    }
  },
  close: (): Promise<void> => db.close(),
};

export type DatabaseThread = typeof thread;

createBirpc(thread, {
  post: (message) => parentPort!.postMessage(message),
  on: (listener) => parentPort!.on('message', listener),
});
