import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { RedisServer } from '../support/redis-server.js';
import type { Order, SetUp } from './gateway.js';

export const STORES = ['memory', 'file', 'Redis, 4 processes'] as const;

/** Four gateway processes and a Redis server, which serve one scenario after another. */
export class Fleet {
  readonly #all = [0, 1, 2, 3].map(() => fork(new URL('gateway.ts', import.meta.url), ['serve']));
  readonly #redis = new RedisServer(process.env.REDIS_SERVER ?? 'redis-server');
  readonly #folder = mkdtempSync(join(tmpdir(), 'tokenweir-'));
  #serving = this.#all;

  async open(): Promise<this> {
    await this.#redis.start();
    return this;
  }

  /** Resolves to the URLs of the processes that serve. */
  start(store: (typeof STORES)[number], setUp: SetUp): Promise<string[]> {
    const name = randomUUID();
    const isShared = store === 'Redis, 4 processes';
    const file = store === 'file' ? join(this.#folder, name) : undefined;
    const redis = isShared ? { port: this.#redis.port, prefix: name } : undefined;
    this.#serving = this.#all.slice(0, isShared ? 4 : 1);
    return this.#tell({ start: { ...setUp, file, redis } });
  }

  /** What the budget has been charged, in USD, once every call has ended. */
  async charged(): Promise<number> {
    while ((await this.#tell<number | null>('charged')).includes(null)) await pause(5);
    return (await this.#tell<number>('charged'))[0]!;
  }

  async stop(): Promise<void> {
    await this.#tell('stop');
  }

  async close(): Promise<void> {
    for (const child of this.#all) child.kill();
    await this.#redis.stop();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  #tell<Answer>(order: Order): Promise<Answer[]> {
    return Promise.all(
      this.#serving.map(async (child) => {
        child.send(order);
        return (await once(child, 'message'))[0];
      }),
    );
  }
}
