// Does one side's work of a row that needs no server, a round at a time, and reports its own CPU time.
import { cpuTimed } from '../support/compare.js';
import { answer } from '../support/serve.js';
import type { Limits } from '../work/acquiring.js';
import type { CallName } from '../work/calls.js';
import type { Way } from '../work/fetching.js';
import { tenants, type Work } from '../work/work.js';

const [job, side, ...settings] = process.argv.slice(2) as [Job, string, ...string[]];
const isPeer = side === 'peer';

const jobs = {
  async acquire(limits: string): Promise<Work> {
    const { acquiring, consuming } = await import('../work/acquiring.js');
    return (isPeer ? consuming : acquiring)(tenants(10_000), limits as Limits);
  },
  async redis(port: string, callers: string): Promise<Work> {
    const { acquiringOnRedis, consumingOnRedis } = await import('../work/redis.js');
    return (isPeer ? consumingOnRedis : acquiringOnRedis)(Number(port), Number(callers));
  },
  async postgres(url: string, callers: string): Promise<Work> {
    const { acquiringOnPostgres, consumingOnPostgres } = await import('../work/postgres.js');
    return (isPeer ? consumingOnPostgres : acquiringOnPostgres)(url, { callers: Number(callers), keys: 1000 });
  },
  async queue(waiters: string): Promise<Work> {
    const { draining, drainingPQueue } = await import('../work/draining.js');
    return isPeer ? drainingPQueue(Number(waiters)) : draining(Number(waiters), tenants(1));
  },
  async call(port: string, way: string, name: string): Promise<Work> {
    const { WAYS } = await import('../work/fetching.js');
    return WAYS[isPeer ? 'plain' : (way as Way)](Number(port), name as CallName);
  },
};

export type Job = keyof typeof jobs;

const work = await (jobs[job] as (...settings: string[]) => Promise<Work>)(...settings);
answer({ round: (count) => cpuTimed(count, () => work(count)) });
