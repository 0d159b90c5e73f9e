// Does one side's work of a row that needs no server, a round at a time, and reports its own CPU time.
import { cpuTimed } from '../support/compare.js';
import { answer } from '../support/serve.js';
import type { Limits } from '../work/acquiring.js';
import { tenants, type Work } from '../work/work.js';

const FETCH_CALLERS = 16;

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
  async queue(waiters: string): Promise<Work> {
    const { draining, drainingPQueue } = await import('../work/draining.js');
    return isPeer ? drainingPQueue(Number(waiters)) : draining(Number(waiters), tenants(1));
  },
  async upstream(port: string): Promise<Work> {
    const { fetching, upstreamFetch } = await import('../work/fetching.js');
    return fetching(isPeer ? fetch : upstreamFetch(Number(port)), Number(port), FETCH_CALLERS);
  },
  /** A round has one lease. */
  async instrument(port: string): Promise<Work> {
    const { fetching } = await import('../work/fetching.js');
    const work = fetching((url, init) => fetch(url, init), Number(port), FETCH_CALLERS);
    if (isPeer) return work;
    const { ampleLimiter, assertCharged, KEY } = await import('../support/charges.js');
    (await import('tokenweir/upstream')).instrument();
    const limiter = ampleLimiter();
    let calls = 0;
    return async (count) => {
      await limiter.run({ key: KEY, model: 'gpt-4.1', maxOutputTokens: 0 }, () => work(count));
      calls += count;
      assertCharged(await limiter.remaining({ key: KEY }), calls);
    };
  },
};

export type Job = keyof typeof jobs;

const work = await (jobs[job] as (...settings: string[]) => Promise<Work>)(...settings);
answer({ round: (count) => cpuTimed(count, () => work(count)) });
