import { StartError } from '../errors.js';
import type { Storage } from './storage.js';

/** Opens the storage that the environment names. Each kind's drivers are loaded only if it is used. */
export async function openStorage(dataFolder: string, env: NodeJS.ProcessEnv): Promise<Storage> {
  const databaseUrl = env.DATABASE_URL?.trim();
  const redisUrl = env.REDIS_URL?.trim();
  if (databaseUrl) {
    const { openShared } = await import('./shared.js');
    return openShared(dataFolder, databaseUrl, redisUrl);
  }
  if (redisUrl) {
    throw new StartError(
      'REDIS_URL is set, but DATABASE_URL is not. Processes that share Redis have to share their keys too. Set both, or neither.',
    );
  }
  const { openEmbedded } = await import('./embedded.js');
  return openEmbedded(dataFolder);
}
