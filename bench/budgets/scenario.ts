import { setTimeout as pause } from 'node:timers/promises';
import { seeded } from '../support/random.js';
import { type Ask, CLIENTS, type Client } from './clients.js';
import { sleep } from './clock.js';
import type { Fleet, STORES } from './fleet.js';
import type { SetUp } from './gateway.js';
import { Provider } from './provider.js';

export const REPLIES = {
  whole: { isStreamed: false, isExact: true },
  streamed: { isStreamed: true, isExact: true },
  'after an outage': { isStreamed: false, isExact: true },
  'streamed with no usage': { isStreamed: true, isExact: false },
  'whole, abandoned': { isStreamed: false, isExact: false },
  'streamed, abandoned': { isStreamed: true, isExact: false },
};

export interface Scenario {
  readonly client: string;
  readonly cap: Ask['cap'];
  readonly replies: keyof typeof REPLIES;
  readonly way: SetUp['way'];
  readonly store: (typeof STORES)[number];
  readonly callers: number;
  readonly usd: number;
  readonly seed: number;
}

export interface Result {
  /** These three are in USD. */
  readonly bill: number;
  readonly charged: number;
  readonly chargedInOutage: number;
  readonly rejections: number;
}

const OUTAGE_CALLS = 20;
/** A client that abandons a call does so within this long, in simulated time. */
const PATIENCE_MS = 30_000;

/** Resolves to the call's status, or 0 if its client left. */
function statusOf(call: Promise<unknown>, signal: AbortSignal): Promise<number> {
  return call.then(
    () => 200,
    (error) => (signal.aborted ? 0 : (error.status ?? Promise.reject(error))),
  );
}

/** Every caller calls until it is told that the budget is spent. */
export async function spendBudget(fleet: Fleet, scenario: Scenario): Promise<Result> {
  const { cap, replies, callers, seed } = scenario;
  const provider = await new Provider(seed).start();
  const urls = await fleet.start(scenario.store, { way: scenario.way, usd: scenario.usd, providerUrl: provider.url });
  const clients = urls.map(CLIENTS[scenario.client]!);
  const random = seeded(seed);

  function call(client: Client): Promise<number> {
    const leaving = new AbortController();
    const { signal } = leaving;
    if (replies.endsWith('abandoned') && random() < 0.7) sleep(random() * PATIENCE_MS).then(() => leaving.abort());
    const asksForUsage = replies !== 'streamed with no usage';
    return statusOf(client({ cap, isStreamed: REPLIES[replies].isStreamed, asksForUsage, signal }), signal);
  }
  const inParallel = (count: number, work: (client: Client) => Promise<unknown>): Promise<unknown> =>
    Promise.all(Array.from({ length: count }, (_, index) => work(clients[index % clients.length]!)));

  provider.isDown = replies === 'after an outage';
  if (provider.isDown) await inParallel(OUTAGE_CALLS, call);
  const chargedInOutage = await fleet.charged();
  provider.isDown = false;

  await inParallel(callers, async (client) => {
    for (let status = await call(client); status !== 402; status = await call(client)) {
      if (![0, 200, 429, 503].includes(status)) throw new Error(`A call got ${status}: ${provider.rejections}`);
    }
  });
  while (provider.running > 0) await pause(5);
  const result = {
    bill: provider.bill,
    charged: await fleet.charged(),
    chargedInOutage,
    rejections: provider.rejections.length,
  };
  await fleet.stop();
  provider.stop();
  return result;
}

/** How many of 200 calls to gpt-5 with no cap reach the provider, while it answers none. */
export async function callsAtOnce(fleet: Fleet, setUp: Pick<Scenario, 'way' | 'store' | 'usd'>): Promise<number> {
  const provider = await new Provider(1).start();
  provider.gate = new Promise(() => {});
  const clients = (await fleet.start(setUp.store, { ...setUp, providerUrl: provider.url })).map(CLIENTS.OpenAI!);
  const leavers = Array.from({ length: 200 }, (_, index) => {
    const leaving = new AbortController();
    const ask: Ask = { cap: 'uncapped', isStreamed: false, asksForUsage: true, signal: leaving.signal };
    clients[index % clients.length]!(ask).catch(() => {});
    return leaving;
  });
  let running: number;
  do {
    running = provider.running;
    await pause(700);
  } while (running === 0 || provider.running > running);
  for (const leaving of leavers) leaving.abort();
  await fleet.stop();
  provider.stop();
  return running;
}
