import { setTimeout as pause } from 'node:timers/promises';
import { seeded } from '../support/random.js';
import { type Ask, CLIENTS, type Client } from './clients.js';
import { sleep } from './clock.js';
import type { Fleet, STORES } from './fleet.js';
import type { SetUp } from './gateway.js';
import { Provider } from './provider.js';

export interface Replies {
  readonly isStreamed: boolean;
  /** The clients that it applies to. By default that is all of them. */
  readonly clients?: readonly string[];
  readonly extra?: Ask['extra'];
  readonly leaves?: 'at any time' | 'before the usage';
  /** Whether tokenweir is expected to charge an estimate, whichever way the call goes. */
  readonly isEstimated?: boolean;
}

const SEARCHERS = ['OpenAI', 'Anthropic'];

export const REPLIES: Readonly<Record<string, Replies>> = {
  whole: { isStreamed: false },
  streamed: { isStreamed: true },
  'after an outage': { isStreamed: false },
  'streamed with no usage': { isStreamed: true, clients: ['OpenAI'] },
  'whole, abandoned': { isStreamed: false, leaves: 'at any time' },
  'streamed, abandoned': { isStreamed: true, leaves: 'at any time', isEstimated: true },
  // Google has its usage in every event.
  'left before the usage': { isStreamed: true, clients: ['OpenAI', 'Anthropic'], leaves: 'before the usage' },
  'with a file': { isStreamed: true, extra: 'file' },
  'with a file, abandoned': { isStreamed: true, extra: 'file', leaves: 'at any time' },
  'with searches': { isStreamed: true, clients: SEARCHERS, extra: 'search' },
  'with searches, abandoned': { isStreamed: true, clients: SEARCHERS, extra: 'search', leaves: 'at any time' },
};

export interface Scenario {
  readonly client: string;
  readonly cap: Ask['cap'];
  readonly replies: string;
  readonly way: SetUp['way'];
  readonly store: (typeof STORES)[number];
  readonly callers: number;
  readonly usd: number;
  readonly seed: number;
}

export interface Result {
  /** These four are in USD. */
  readonly bill: number;
  readonly charged: number;
  readonly chargedInOutage: number;
  /** What a call's file or searches cost. */
  readonly unseenPerCall: number;
  readonly rejections: number;
}

const OUTAGE_CALLS = 20;
/** A client that abandons a call does so within this long, in simulated time. */
const PATIENCE_MS = 30_000;
/** A reply of this many tokens ends well within the five minutes for which tokenweir reads on. */
const LONGEST_LEFT_REPLY = 8000;
const USAGE_DELAY_MS = 100;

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
  const { isStreamed, extra, leaves } = REPLIES[replies]!;
  const isRealTime = leaves === 'before the usage';
  const provider = await new Provider(seed).start();
  if (leaves || extra) provider.longReply = LONGEST_LEFT_REPLY;
  if (isRealTime) provider.usageDelayMs = USAGE_DELAY_MS;
  const { store, way, usd } = scenario;
  const urls = await fleet.start(store, { way, usd, providerUrl: provider.url, isRealTime });
  const clients = urls.map(CLIENTS[scenario.client]!);
  const random = seeded(seed);

  function call(client: Client): Promise<number> {
    const leaving = new AbortController();
    const { signal } = leaving;
    const leave = (): void => leaving.abort();
    if (leaves === 'at any time' && random() < 0.7) sleep(random() * PATIENCE_MS).then(leave);
    const onLastText = leaves === 'before the usage' ? leave : undefined;
    const asksForUsage = replies !== 'streamed with no usage';
    return statusOf(client({ cap, isStreamed, asksForUsage, extra, signal, onLastText }), signal);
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
    unseenPerCall: provider.unseenPerCall,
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
