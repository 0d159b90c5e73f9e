import type { Limiter } from 'tokenweir';
import { connect, type SetUp } from './connection.js';
import { now } from './time.js';
import type { Load } from './traffic.js';
import { WorkerProcess } from './worker-process.js';

export const WORKERS = 4;

interface Service {
  start(): Promise<unknown>;
  stop(): Promise<unknown>;
}

/** Four worker processes, which serve one scenario after another with fresh limiters. */
export class Fleet {
  /** This is the command that starts a Redis server. */
  readonly redisCommand: string;
  #workers: WorkerProcess[] = [];
  /** These undo what the present scenario has set up, and run last to first. */
  readonly #cleanUps: (() => Promise<unknown>)[] = [];

  constructor(redisCommand: string) {
    this.redisCommand = redisCommand;
  }

  /** The workers that are alive. */
  get workers(): WorkerProcess[] {
    return this.#workers.filter(({ isAlive }) => isAlive);
  }

  /** Runs a scenario, and then stops whatever it has started. */
  async run<Figures>(scenario: () => Promise<Figures>): Promise<Figures> {
    this.#workers = this.workers;
    while (this.#workers.length < WORKERS) this.#workers.push(new WorkerProcess());
    try {
      const figures = await scenario();
      await Promise.all(this.workers.map((worker) => worker.ask('close')));
      return figures;
    } catch (error) {
      // A worker may be frozen or in the middle of a command, so none is used again.
      await this.close();
      throw error;
    } finally {
      for (const cleanUp of this.#cleanUps.splice(0).reverse()) await cleanUp();
    }
  }

  /** The service lasts until the scenario ends. */
  async start<Started extends Service>(service: Started): Promise<Started> {
    this.defer(() => service.stop());
    await service.start();
    return service;
  }

  defer(cleanUp: () => Promise<unknown>): void {
    this.#cleanUps.push(cleanUp);
  }

  /** Gives each worker a limiter, and resolves to the least of their round trips to Redis, in milliseconds. */
  async open(setUp: SetUp): Promise<number> {
    return Math.min(...(await Promise.all(this.workers.map((worker) => worker.ask('open', setUp)))));
  }

  /** Gives a limiter in this process, for reading and adjusting the workers' meters. */
  async observer(setUp: SetUp): Promise<Limiter<true>> {
    const { limiter, close } = await connect({ ...setUp, store: { ...setUp.store, timeout: '10s' } });
    this.defer(close);
    return limiter;
  }

  /** Starts each worker on its list of loads, and resolves to the time at which they start. */
  async offer(loads: readonly (readonly Load[])[]): Promise<number> {
    const startAt = now();
    await Promise.all(this.workers.map((worker, index) => worker.ask('offer', loads[index] ?? [], startAt, index)));
    return startAt;
  }

  async close(): Promise<void> {
    await Promise.all(this.workers.map((worker) => worker.kill()));
  }
}
