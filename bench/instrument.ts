// What `instrument()` adds to a `fetch` under a lease. `LOAD=model` runs one load.
//
// Both sides run in this process, against a dispatcher that answers at once. The baseline is Node's own `fetch` with a
// dispatcher that `instrument()` never sees, inside an `AsyncLocalStorage`. For a model call it also runs `estimate()` on
// a prompt of the same kind. So the difference leaves out the estimate and Node's cost of async context.
//
// The sides take turns in short batches. A batch has one lease, whose opening and closing are not timed. Two figures are
// given: the CPU time per call, and the time of the median call. Only the first has all of garbage collection in it, and
// only the second can resolve a few microseconds. The control has the baseline on both sides, and so shows the noise.
import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { estimate } from 'tokenweir';
import { instrument } from 'tokenweir/upstream';
import { setGlobalDispatcher } from 'undici';
import { ampleLimiter, assertCharged, KEY } from './support/charges.js';
import { chosen, compare, cpuTime, measured, quantile, report } from './support/compare.js';
import { InstantDispatcher } from './support/instant-dispatcher.js';
import { chatBody, excerpt, times } from './support/prompts.js';
import { REPLY } from './support/replies.js';

const BATCH = 10;
const BATCHES_PER_ROUND = 60;
const WARM_UP_ROUNDS = 5;
const ROUNDS = 15;
const EXPECTED = JSON.stringify(REPLY);

interface Load {
  readonly title: string;
  readonly method: 'GET' | 'POST';
  readonly path: string;
  /** The prompt's length. Default 2,000. */
  readonly bytes?: number;
  readonly isModelCall?: boolean;
  readonly isControl?: boolean;
}

/** The microseconds that one side has taken in one round. */
interface Tally {
  cpu: number;
  readonly calls: number[];
}

type Side = (load: Load, tally: Tally) => Promise<void>;

const loads: Record<string, Load> = {
  model: { title: 'A 2 KB model call', method: 'POST', path: '/v1/chat/completions', isModelCall: true },
  long: { title: 'A 20 KB model call', method: 'POST', path: '/v1/chat/completions', bytes: 20_000, isModelCall: true },
  get: { title: 'Another GET', method: 'GET', path: '/api/orders/17' },
  post: { title: 'Another 2 KB POST', method: 'POST', path: '/api/orders' },
  control: { title: 'The control, a GET', method: 'GET', path: '/api/orders/17', isControl: true },
};

const limiter = ampleLimiter();
const storage = new AsyncLocalStorage<object>();
const [watched, unwatched] = [new InstantDispatcher(), new InstantDispatcher()];
const plainFetch = fetch;
setGlobalDispatcher(watched);
instrument();
let modelCalls = 0;

async function batch(
  send: typeof fetch,
  { method, path, bytes = 2000 }: Load,
  tally: Tally,
  estimates: boolean,
): Promise<void> {
  const bodies = times(BATCH, () => (method === 'POST' ? chatBody([excerpt(bytes)]) : null));
  const parsed: object[] = bodies.map((body) => JSON.parse(body ?? '{}'));
  const headers = { 'content-type': 'application/json', authorization: 'Bearer simulated' };
  const before = cpuTime();
  for (const [index, body] of bodies.entries()) {
    const start = performance.now();
    if (estimates) estimate(parsed[index]!);
    const response = await send(`http://127.0.0.1${path}`, { method, headers, body });
    assert.equal(await response.text(), EXPECTED);
    tally.calls.push((performance.now() - start) * 1000);
  }
  tally.cpu += cpuTime() - before;
}

const baseline: Side = (load, tally) => {
  setGlobalDispatcher(unwatched);
  return storage.run({}, () => batch(plainFetch, load, tally, load.isModelCall ?? false));
};

const instrumented: Side = (load, tally) => {
  setGlobalDispatcher(watched);
  if (load.isModelCall) modelCalls += BATCH;
  // A lease that makes no model call is charged what it reserved.
  return limiter.run({ key: KEY, model: REPLY.model, maxOutputTokens: 0 }, () => batch(fetch, load, tally, false));
};

async function round(load: Load): Promise<Record<'ours' | 'plain', Tally>> {
  const [ours, plain] = times(2, (): Tally => ({ cpu: 0, calls: [] })) as [Tally, Tally];
  const turn = (side: Side, tally: Tally) => (): Promise<number> => side(load, tally).then(() => 0);
  await compare(
    { ours: turn(load.isControl ? baseline : instrumented, ours), plain: turn(baseline, plain) },
    BATCHES_PER_ROUND - 1,
  );
  return { ours, plain };
}

const cpuPerCall = ({ cpu, calls }: Tally): number => cpu / calls.length;
const medianCall = ({ calls }: Tally): number => quantile(calls, 0.5);

const notes: string[] = [];
for (const load of chosen(loads)) {
  const rounds: Record<'ours' | 'plain', Tally>[] = [];
  for (let index = 0; index < WARM_UP_ROUNDS + ROUNDS; index++) rounds.push(await round(load));
  rounds.splice(0, WARM_UP_ROUNDS);
  const cpuOf = (side: 'ours' | 'plain') => measured(rounds.map((tallies) => cpuPerCall(tallies[side])));
  const peer = `\`fetch\` in async context${load.isModelCall ? ', and `estimate`' : ''}`;
  if (!load.isControl) report(`${load.title} under \`instrument()\``, 'µs', cpuOf('ours'), peer, cpuOf('plain'));

  function added(figureOf: (tally: Tally) => number): string {
    const differences = rounds.map(({ ours, plain }) => figureOf(ours) - figureOf(plain));
    const [low, median, high] = [0.25, 0.5, 0.75].map((share) => quantile(differences, share).toFixed(1));
    return `${median} µs (quartiles ${low} to ${high})`;
  }
  notes.push(`${load.title}: ${added(cpuPerCall)} more CPU, and ${added(medianCall)} more for the median call.`);
}

assert.ok(!Object.hasOwn(unwatched, 'dispatch'), 'The baseline was instrumented.');
assertCharged(await limiter.remaining({ key: KEY }), modelCalls);
console.log(`\n${notes.join('\n')}\n`);
