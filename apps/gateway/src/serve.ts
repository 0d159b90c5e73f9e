import type { AddressInfo } from 'node:net';
import { createLimiter } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { type Channel, sendAlerts } from 'tokenweir/monitor';
import { createUpstream } from 'tokenweir/upstream';
import { adminKeyIn } from './admin/auth.js';
import { createApp } from './app.js';
import { announce } from './banner.js';
import { loadConfig } from './config/index.js';
import { Directory } from './directory/directory.js';
import { Tables } from './directory/tables.js';
import { StartError } from './errors.js';
import { limitsFor } from './limits.js';
import { createLog } from './log.js';
import { enforceRetention } from './retention.js';
import { openStorage } from './storage/index.js';

/** Open requests get this long to end. Kubernetes allows 30 s by default. */
const DRAIN_MS = 25_000;

export interface ServeOptions {
  readonly config?: string | undefined;
  readonly host: string;
  readonly port: number;
  /** The folder for everything that is not in PostgreSQL or Redis. */
  readonly data: string;
}

/** Starts the gateway. It gives a function that lets open requests end, and then closes everything. */
export async function serve(options: ServeOptions, env: NodeJS.ProcessEnv): Promise<() => Promise<void>> {
  const { host, port } = options;
  const adminKey = adminKeyIn(env);
  const config = await loadConfig(options, env);
  const log = createLog(env);

  const storage = await openStorage(options.data, env);
  const tables = new Tables(storage.sql);
  const directory = new Directory(tables);
  const { prices, maxWait, retentionMs } = config;
  const limiter = createLimiter({
    store: storage.store,
    limits: [...limitsFor(directory), ...config.limits],
    prices,
    maxWait,
  });
  const upstream = createUpstream({ ...config.upstream, prices, store: storage.upstreamStore });
  const limiters = [limiter, upstream.limiter];
  for (const each of limiters) each.on('warning', ({ code, message }) => log.warn({ code }, message));
  await tables.create();
  await directory.refresh();
  if (storage.isShared) directory.follow(log);
  const book = ledger(limiter, storage.ledger);
  const stopRetention = retentionMs === undefined ? undefined : enforceRetention(book, retentionMs, log);
  const toLog: Channel = ({ message }) => log.warn({ code: 'threshold' }, message);
  const alerts = limiters.map((each) => sendAlerts(each, [toLog, ...config.alerts]));
  const app = await createApp({ adminKey, log, config, tables, directory, limiter, book, upstream });

  async function stop(): Promise<void> {
    log.info('Draining.');
    setTimeout(() => app.server.closeAllConnections(), DRAIN_MS).unref();
    // Node closes only the connections that are idle now, and clients keep the others open after their replies.
    setInterval(() => app.server.closeIdleConnections(), 100).unref();
    await Promise.all([app.close(), limiter.close({ drain: DRAIN_MS })]);
    directory.close();
    stopRetention?.();
    await Promise.all([upstream.close(), ...alerts.map((each) => each.close()), book.close()]);
    await storage.close();
  }

  try {
    await app.listen({ host, port });
  } catch (error) {
    await stop();
    throw new StartError(`Could not listen on ${host}, port ${port}. ${(error as Error).message}`);
  }
  announce(app.server.address() as AddressInfo, config, log);
  return stop;
}
