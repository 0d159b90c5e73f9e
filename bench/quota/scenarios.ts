import type { Priority } from 'tokenweir';
import { quantile } from '../support/compare.js';
import { seeded } from '../support/random.js';
import { providers, TOKENS_PER_MINUTE } from './provider.js';
import { estimated, limited, settleReal, simulate } from './simulate.js';
import { type Arrival, logNormal } from './workloads.js';

/** Each scenario can be run through a naive queue too: the same limiter, told nothing of keys, weights or priorities. */

interface Ranked extends Arrival {
  readonly priority?: Priority;
  readonly weight?: number;
}

interface Served {
  readonly arrival: Ranked;
  readonly waitedMs: number;
}

async function run(arrivals: Ranked[], isNaive: boolean, requests?: number): Promise<Served[]> {
  const served: Served[] = [];
  const strategy = limited<Ranked>(
    { tokens: TOKENS_PER_MINUTE, ...(requests !== undefined && { requests }) },
    (arrival) => ({
      ...estimated(arrival),
      ...(isNaive ? { key: 'all' } : { priority: arrival.priority, weight: arrival.weight }),
    }),
    (lease, arrival, isServed, waitedMs) => {
      settleReal(lease, arrival, isServed);
      if (isServed) served.push({ arrival, waitedMs });
    },
  );
  await simulate(
    arrivals.toSorted((a, b) => a.at - b.at),
    providers.bucket(),
    strategy,
  );
  return served;
}

function arrival(random: () => number, at: number, key: string, meanInput: number, cap = 1024): Arrival {
  const input = logNormal(random, meanInput);
  return { at: Math.floor(at), key, input, estimate: input, output: Math.min(logNormal(random, 250), cap), cap };
}

/** Arrivals at random times, `tokensPerMinute` on average. */
function steady(
  random: () => number,
  minutes: number,
  key: string,
  meanInput: number,
  tokensPerMinute: number,
  cap = 1024,
): Arrival[] {
  const length = Math.round((minutes * tokensPerMinute) / (meanInput + 250));
  return Array.from({ length }, () => arrival(random, random() * minutes * 60_000, key, meanInput, cap));
}

const p99 = (served: Served[]): number =>
  quantile(
    served.map(({ waitedMs }) => waitedMs),
    0.99,
  );

/** 10,000 calls of 500 tokens on average, in 40 bursts over an hour. One in twenty is critical. */
export async function bursts(isNaive: boolean): Promise<{ succeeded: number; criticalP99Ms: number }> {
  const random = seeded(21);
  const arrivals = Array.from({ length: 10_000 }, (_, index): Ranked => {
    const at = Math.floor(index / 250) * 90_000 + random() * 5000;
    return { ...arrival(random, at, `tenant-${index % 10}`, 250), priority: random() < 0.05 ? 'critical' : 'normal' };
  });
  const served = await run(arrivals, isNaive, 500);
  const critical = served.filter((each) => each.arrival.priority === 'critical');
  return { succeeded: served.length / arrivals.length, criticalP99Ms: p99(critical) };
}

/** For 20 minutes, one of two tenants offers 100 times its half of the quota in large prompts. */
export async function flood(isNaive: boolean): Promise<{ quietRefused: number; quietP99Ms: number }> {
  const random = seeded(22);
  const quiet = steady(random, 20, 'quiet', 250, 10_000);
  const noisy = steady(random, 20, 'noisy', 4000, 50 * TOKENS_PER_MINUTE);
  const served = (await run([...quiet, ...noisy], isNaive)).filter((each) => each.arrival.key === 'quiet');
  return { quietRefused: quiet.length - served.length, quietP99Ms: p99(served) };
}

/** Three backlogged tenants with different weights, prompt sizes and caps. Gives the worst relative error of a share. */
export async function shares(isNaive: boolean): Promise<number> {
  const random = seeded(23);
  const tenants = [
    { key: 'a', weight: 1, input: 3000, cap: 1024 },
    { key: 'b', weight: 2, input: 100, cap: 32_000 },
    { key: 'c', weight: 5, input: 800, cap: 4096 },
  ];
  const arrivals = tenants.flatMap(({ key, weight, input, cap }) =>
    steady(random, 30, key, input, 2 * TOKENS_PER_MINUTE, cap).map((each) => ({ ...each, weight })),
  );
  // The first minutes drain the full bucket, which nobody has to share.
  const served = (await run(arrivals, isNaive)).filter((each) => each.arrival.at > 120_000);
  const tokensOf = (some: Served[]): number =>
    some.reduce((sum, each) => sum + each.arrival.input + each.arrival.output, 0);
  const errors = tenants.map(({ key, weight }) => {
    const share = tokensOf(served.filter((each) => each.arrival.key === key)) / tokensOf(served);
    return Math.abs(share / (weight / 8) - 1);
  });
  return Math.max(...errors);
}
