import { once } from 'node:events';
import { Redis } from 'ioredis';
import { redisStore } from 'tokenweir/redis';
import { CONNECT_TIMEOUT_MS, cannotConnect, checkUrl } from './connecting.js';
import type { Meters } from './storage.js';

export async function metersInRedis(url: string): Promise<Meters> {
  checkUrl('REDIS_URL', url, ['redis', 'rediss'], 'redis://:password@host:6379');
  const signal = AbortSignal.timeout(CONNECT_TIMEOUT_MS);
  let client: Redis | undefined;
  try {
    // The client reconnects by itself, and the store warns of an outage.
    client = new Redis(url).on('error', () => {});
    await once(client, 'ready', { signal });
  } catch (error) {
    client?.disconnect();
    throw cannotConnect('REDIS_URL', signal.aborted ? new Error('It did not answer.') : (error as Error));
  }
  return { storeFor: (prefix) => redisStore(client, { prefix }), close: async () => client.disconnect() };
}
