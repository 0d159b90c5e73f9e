import { RedisServer } from '../../bench/support/redis-server.js';
import { redisServer } from '../../scripts/redis-server.js';

/** Starts the Redis that tests share. Those that break theirs start their own. */
export default async function setUp({ provide }) {
  const command = redisServer();
  if (!command && process.env.CI) throw new Error('CI needs redis-server, and it could not be installed.');
  if (!command) {
    console.warn(
      'There is no redis-server. Left out: test/redis, the workers example, and the Redis runs of the store and soak suites.',
    );
    return;
  }
  const server = await new RedisServer(command).start();
  provide('redis', { command, port: server.port });
  return () => server.stop();
}
