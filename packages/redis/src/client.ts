import { hash } from 'node:crypto';
import { invalid } from '@tokenweir/common';

/** An `ioredis` or `redis` client, for one server, Sentinel or a cluster. */
export interface RedisClient {
  eval(...args: never[]): unknown;
}

export type Argument = string | Buffer;
export type RunScript = (keys: string[], args: Argument[]) => Promise<unknown>;

type Evaluate = (script: string, keys: string[], args: Argument[]) => Promise<unknown>;

/**
 * Replicas say how far they are once a second, and `WAIT` has them say it at once. That only saves time, so it does not
 * matter if the user has no right to it, or if a cluster's client lacks it or sends it to another shard.
 */
export function promptReplicas(client: RedisClient, count: number): void {
  const waiter = client as { wait?(count: number, timeoutMs: number): Promise<unknown> };
  // The timeout is the least that there is, because calls on the same connection wait too.
  waiter.wait?.(count, 1).catch(() => {});
}

export function scriptRunner(client: RedisClient, source: string): RunScript {
  const sha = hash('sha1', source);
  const methods = client as unknown as Record<string, (...args: unknown[]) => Promise<unknown>> | undefined;
  const isNodeRedis = typeof methods?.evalSha === 'function';
  if (!methods || (!isNodeRedis && typeof methods.evalsha !== 'function')) {
    // Only the type is shown, as a URL given by mistake may hold a password.
    throw invalid('the client of redisStore()', 'an ioredis or redis client', typeof client);
  }
  if ((client as { options?: { legacyMode?: boolean } }).options?.legacyMode) {
    throw invalid('the client of redisStore()', 'one that gives promises, such as client.v4', 'a client in legacyMode');
  }
  const evaluate = (method: string): Evaluate =>
    isNodeRedis
      ? (script, keys, args) => methods[method]!(script, { keys, arguments: args })
      : (script, keys, args) => methods[method]!(script, keys.length, ...keys, ...args);
  const byHash = evaluate(isNodeRedis ? 'evalSha' : 'evalsha');
  const bySource = evaluate('eval');

  return async (keys, args) => {
    try {
      return await byHash(sha, keys, args);
    } catch (error) {
      if (!String(error).includes('NOSCRIPT')) throw error;
      return await bySource(source, keys, args);
    }
  };
}
