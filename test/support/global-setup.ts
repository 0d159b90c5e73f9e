import { PostgresServer, postgresPrograms } from '../../bench/support/postgres-server.js';
import { RedisServer } from '../../bench/support/redis-server.js';
import { redisServer } from '../../scripts/redis-server.js';

async function startRedis(provide) {
  const command = redisServer();
  if (!command && process.env.CI) throw new Error('CI needs redis-server, and it could not be installed.');
  if (!command) {
    console.warn(
      'There is no redis-server. Left out: test/redis, the workers example, and the Redis runs of the store and soak suites.',
    );
    return undefined;
  }
  const server = await new RedisServer(command).start();
  provide('redis', { command, port: server.port });
  return server;
}

async function startPostgres(provide) {
  if (!postgresPrograms() && process.env.CI) throw new Error('CI needs PostgreSQL.');
  if (!postgresPrograms()) {
    console.warn('There is no PostgreSQL, so its store and the ledger are tested only on PGlite.');
    return undefined;
  }
  const server = await new PostgresServer(['fsync=off']).start();
  provide('postgres', { url: server.url() });
  return server;
}

/** Starts the Redis and the PostgreSQL that tests share. Those that break theirs start their own. */
export default async function setUp({ provide }) {
  const servers = await Promise.all([startRedis(provide), startPostgres(provide)]);
  return () => Promise.all(servers.map((server) => server?.stop()));
}
