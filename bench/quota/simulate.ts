import {
  type Call,
  createLimiter,
  type FakeClock,
  fakeClock,
  type Lease,
  LimitError,
  type LimitOptions,
} from 'tokenweir';
import { type Job, MS_PER_OUTPUT_TOKEN, type Provider, TOKENS_PER_MINUTE } from './provider.js';
import type { Arrival } from './workloads.js';

/** Sends a job to the provider. Resolves to whether it was served, once its output has been generated. */
export type Send = (job: Job) => Promise<boolean>;

/** A way to get calls to the provider. It may reject with a `LimitError`. */
export type Strategy<Item extends Arrival = Arrival> = (
  clock: FakeClock,
  send: Send,
) => (arrival: Item) => Promise<unknown>;

export interface Outcome {
  /** The share of the quota that was used after the first minute, which has the full bucket to draw on as well. */
  readonly used: number;
  /** The share of the calls that reached the provider which it refused. */
  readonly refused: number;
  readonly served: number;
}

export async function simulate<Item extends Arrival>(
  arrivals: readonly Item[],
  provider: Provider,
  strategy: Strategy<Item>,
): Promise<Outcome> {
  const clock = fakeClock(0);
  const end = arrivals.at(-1)!.at;
  let tokens = 0;
  let sent = 0;
  let served = 0;
  const start = strategy(clock, async (job) => {
    sent++;
    if (!provider.accept(job, clock.now())) return false;
    served++;
    if (clock.now() >= 60_000 && clock.now() <= end) tokens += provider.costOf(job);
    await new Promise<void>((resolve) => clock.setTimer(resolve, job.output * MS_PER_OUTPUT_TOKEN));
    return true;
  });
  for (const arrival of arrivals) {
    clock.setTimer(() => {
      start(arrival).catch((error: unknown) => {
        if (!(error instanceof LimitError)) throw error;
      });
    }, arrival.at);
  }
  await clock.advance(end + 3_600_000);
  return { used: tokens / (TOKENS_PER_MINUTE * (end / 60_000 - 1)), refused: 1 - served / sent, served };
}

export const settleReal = (lease: Lease, { input, output }: Job, isServed: boolean): void =>
  lease.settle(isServed ? { inputTokens: input, outputTokens: output } : { inputTokens: 0 });

/** A limiter with one shared limit, to which `callOf` describes each arrival. */
export function limited<Item extends Arrival>(
  limit: LimitOptions,
  callOf: (arrival: Item) => Call,
  settle: (lease: Lease, arrival: Item, isServed: boolean, waitedMs: number) => void = settleReal,
): Strategy<Item> {
  return (clock, send) => {
    const limiter = createLimiter({ limits: [{ by: 'all', ...limit }], clock });
    return async (arrival) => {
      const lease = await limiter.acquire(callOf(arrival));
      const waitedMs = clock.now() - arrival.at;
      settle(lease, arrival, await send(arrival), waitedMs);
    };
  };
}

export const estimated = ({ key, estimate, cap }: Arrival): Call => ({
  key,
  inputTokens: estimate,
  maxOutputTokens: cap,
});

/** tokenweir with its defaults, apart from `settings`. */
export const tokenweir = (settings: LimitOptions = {}): Strategy =>
  limited({ tokens: TOKENS_PER_MINUTE, ...settings }, estimated);
