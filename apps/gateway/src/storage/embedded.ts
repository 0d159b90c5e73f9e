/** Everything in one folder, for one process. */

import { mkdirSync, writeSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Worker } from 'node:worker_threads';
import { createBirpc } from 'birpc';
import { fileStore } from 'tokenweir';
import { FileLock } from 'tokenweir/store';
import { StartError } from '../errors.js';
import type { DatabaseThread } from './database-thread.js';
import type { Sql, Storage } from './storage.js';

/** The build puts all its files in one folder. */
const THREAD_FILE = new URL('database-thread.js', import.meta.url);
/** PGlite has no background processes, so its upkeep is done from here. A restart replays what came after the last checkpoint. */
const UPKEEP = [
  { statement: 'checkpoint', everyMs: 30_000 },
  { statement: 'vacuum (analyze)', everyMs: 3_600_000 },
];

/** Ends the process at once. Closing the database would write to files that may be another process's by now. */
function halt(reason: string): never {
  writeSync(process.stderr.fd, `${reason} The gateway has stopped.\n`);
  process.exit(1);
}

/** The meters' own lock would not do, since it is taken after the database has opened, and released before that has closed. */
function lockFolder(folder: string, onLost: () => void): FileLock {
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    return new FileLock(join(folder, 'gateway'), onLost);
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    throw new StartError(
      code
        ? `The data folder ${folder} cannot be written to. Choose another with --data. ${message}`
        : `Another gateway is using the data folder ${folder}. To run several, set DATABASE_URL.`,
    );
  }
}

export async function openEmbedded(dataFolder: string): Promise<Storage> {
  const folder = resolve(dataFolder);
  const onLost = (): never => halt(`Another process has taken over the data folder ${folder}.`);
  const lock = lockFolder(folder, onLost);

  const worker = new Worker(THREAD_FILE);
  worker.on('error', ({ message }) => halt(`The database in ${folder} has failed. ${message}`));
  const thread = createBirpc<DatabaseThread>(
    {},
    {
      // A process that has been paused may have lost the lock, and not yet had a heartbeat to tell it so.
      post: (message) => (lock.renewIfDue() ? worker.postMessage(message) : onLost()),
      on: (listener) => worker.on('message', listener),
      timeout: -1,
    },
  );
  async function release(): Promise<void> {
    await worker.terminate();
    lock.release();
  }
  await thread.open(join(folder, 'database')).catch(async ({ message }: Error) => {
    await release();
    throw new StartError(`The database in ${folder} cannot be opened. ${message}`);
  });

  const sql: Sql = {
    async query(text, values) {
      const answer = await thread.query(text, values);
      if ('rows' in answer) return answer;
      throw Object.assign(new Error(answer.message), { code: answer.code });
    },
  };
  // Upkeep that fails is tried again next time. The ledger warns if the database takes no rows.
  const timers = UPKEEP.map(({ statement, everyMs }) =>
    setInterval(() => sql.query(statement).catch(() => {}), everyMs),
  );

  return {
    store: fileStore(join(folder, 'meters')),
    upstreamStore: fileStore(join(folder, 'target-meters')),
    ledger: { db: { ...sql, waitReady: Promise.resolve() }, spool: join(folder, 'spool') },
    sql,
    isShared: false,
    async close() {
      for (const timer of timers) clearInterval(timer);
      await thread.close().finally(release);
    },
  };
}
