import { existsSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { freePort, HOST } from '../../bench/support/redis-server.js';
import { start } from './processes.js';
import { scratchFile } from './stores.js';

/** Debian keeps it off the `PATH` of ordinary users. */
export const pgbouncer = [...process.env.PATH.split(delimiter), '/usr/sbin']
  .map((folder) => join(folder, 'pgbouncer'))
  .find((path) => existsSync(path));

/** Runs PgBouncer in transaction mode in front of a database until the test ends, and gives the URL to use. */
export async function behindPgbouncer(databaseUrl, serverConnections) {
  const url = new URL(databaseUrl);
  const port = await freePort();
  const settings = [
    '[databases]',
    `* = host=${url.hostname} port=${url.port} user=${url.username}`,
    '[pgbouncer]',
    `listen_addr = ${HOST}`,
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = any',
    'pool_mode = transaction',
    `default_pool_size = ${serverConnections}`,
    // So a client's transactions go to different connections, and find nothing that it has left on one.
    'server_round_robin = 1',
    'server_reset_query_always = 1',
    // It refuses to run as root.
    process.getuid?.() === 0 ? 'user = nobody' : '',
  ];
  const path = scratchFile();
  writeFileSync(path, settings.join('\n'));
  await start(pgbouncer, [path]).printed(/process up/);
  url.port = String(port);
  return url.href;
}
