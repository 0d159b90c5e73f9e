/** One process of the fleet. It answers each message from its parent with the result of a command. */

import { quantile, timed } from '../support/compare.js';
import { until } from '../support/until.js';
import { type Connection, connect, MODEL, type SetUp } from './connection.js';
import { type CallRecord, type Load, Traffic } from './traffic.js';

export interface Report {
  readonly records: CallRecord[];
  /** The codes of the limiter's warnings. */
  readonly warnings: string[];
}

const EMPTY_CALL = { model: MODEL, maxOutputTokens: 0 };

let connection: Connection | undefined;
let traffic: Traffic;
let warnings: string[];

/** Operations take effect in order, so a reading shows that Redis has had all the earlier ones. */
async function flush(): Promise<void> {
  const { limiter } = connection!;
  await until('Redis to answer', async () => (await limiter.remaining().catch(() => undefined)) !== undefined);
}

const commands = {
  /** Resolves to the median round trip to Redis, in milliseconds. */
  async open(setUp: SetUp): Promise<number> {
    connection = await connect(setUp);
    const { client, limiter } = connection;
    traffic = new Traffic(limiter);
    warnings = [];
    limiter.on('warning', ({ code }) => warnings.push(code));
    // The first call loads the script, which is not to be measured.
    (await limiter.acquire({ ...EMPTY_CALL, key: 'warm-up' })).settle({ inputTokens: 0, outputTokens: 0 });
    await flush();
    const pings: number[] = [];
    while (pings.length < 3) pings.push((await timed(1, () => client.ping())) / 1000);
    return quantile(pings, 0.5);
  },

  offer(loads: readonly Load[], startAt: number, seed: number): void {
    for (const [index, load] of loads.entries()) void traffic.offer(load, startAt, 100 * seed + index);
  },

  /** Takes a lease that stays open until the limiter closes. */
  async hold(key: string): Promise<void> {
    await connection!.limiter.acquire({ ...EMPTY_CALL, key, maxWait: '5s' });
  },

  /** Reports, and leaves the running calls open for a kill to strand. */
  async halt(): Promise<Report> {
    traffic.halt();
    await flush();
    return { records: traffic.records, warnings };
  },

  /** Reports once every call has ended. */
  async stop(): Promise<Report> {
    traffic.stop();
    await flush();
    await until('the last calls to end', async () =>
      traffic.records.every(({ admittedAt, settledAt }) => admittedAt === Infinity || settledAt < Infinity),
    );
    return commands.halt();
  },

  async close(): Promise<void> {
    traffic?.stop();
    await connection?.close();
    connection = undefined;
  },
};

export type Commands = typeof commands;

// A command that fails ends the process, and its parent reports that.
process.on('message', async ([name, ...args]: [keyof Commands, ...unknown[]]) => {
  process.send!({ result: await (commands[name] as (...args: unknown[]) => unknown)(...args) });
});
process.on('disconnect', () => process.exit());
