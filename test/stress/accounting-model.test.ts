import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { serve, until } from '../support/serve.js';
import { scaled } from '../support/soak.js';
import { setUpOn, stores } from '../support/stores.js';
import { setUpUpstream } from '../support/upstream.js';

/*
 * A story says which model calls one request really made, and who saw each. Its steps are played in two random orders,
 * through a real server. The ledger is worked out from the story alone, with none of the limiter's matching.
 */

const AMPLE = 1e6;
/** Microdollars per token. The request is for `main`. */
const PRICE = { main: 2, side: 5 };
/** Its cap is below every reply, so that a usual reply within the cap is always the cap. */
const ESTIMATE = { model: 'main', inputTokens: 1000, maxOutputTokens: 6 };
const WORDS_SEEN = 5;

const limitsOf = (version) => [
  {
    name: 'tenant',
    requests: AMPLE,
    tokens: AMPLE,
    concurrency: 99,
    per: '1d',
    window: version % 2 ? 'sliding' : 'bucket',
  },
  { name: 'model', by: ['key', 'model'], tokens: AMPLE + version, ...(version % 3 === 1 && { outputTokens: AMPLE }) },
  { name: 'budget', usd: 100 + version, per: version % 2 ? 'day' : 'month' },
  { name: 'trial', by: ['key', 'model'], tokens: AMPLE, shadow: true },
];

const story = fc.record({
  calls: fc.array(
    fc.record({
      // Few sizes, so that different calls often have equal figures.
      size: fc.constantFrom(8, 8, 300, 900),
      model: fc.constantFrom('main', 'side'),
      isUpstream: fc.boolean(),
      report: fc.constantFrom('none', 'with id', 'with model', 'bare'),
    }),
    { maxLength: 4 },
  ),
  response: fc.constantFrom('own usage', 'echo', 'no usage', 'exit mid-stream', 'exit before it'),
  ending: fc.constantFrom('none', 'none', 'settle', 'bare settle', 'cancel'),
  extensions: fc.nat(2),
  changesOfLimits: fc.nat(2),
  orders: fc.tuple(...[0, 1].map(() => fc.array(fc.nat(), { minLength: 20, maxLength: 20 }))),
});

/** The calls that somebody saw. One that only the handler saw, and gives no id for, needs figures of its own. */
function callsIn({ calls }) {
  return calls
    .filter(({ isUpstream, report }) => isUpstream || report !== 'none')
    .map(({ size, model, isUpstream, report }, index) => ({
      id: `call-${index}`,
      model: !isUpstream && report === 'bare' ? 'main' : model,
      inputTokens: size,
      outputTokens: isUpstream || report === 'with id' ? 10 : 11,
      isUpstream,
      report,
    }));
}

const SETTLED = { model: 'main', inputTokens: 777, outputTokens: 7 };
const OWN = { model: 'main', inputTokens: 5000, outputTokens: 555 };

function ledgerOf(given) {
  const calls = callsIn(given);
  const { response, ending } = given;
  if (ending === 'settle') return [...calls, SETTLED];
  if (ending === 'cancel') return calls;
  if (response === 'echo' && calls.length > 0) return calls;
  if (response === 'echo' || response === 'own usage') return [...calls, OWN];
  if (calls.some(({ inputTokens }) => inputTokens >= ESTIMATE.inputTokens / 2)) return calls;
  return [
    ...calls,
    { ...ESTIMATE, outputTokens: response === 'exit before it' ? ESTIMATE.maxOutputTokens : WORDS_SEEN },
  ];
}

const tokensOf = (calls) => calls.reduce((sum, call) => sum + call.inputTokens + call.outputTokens, 0);
const microdollarsOf = (calls) => calls.reduce((sum, call) => sum + tokensOf([call]) * PRICE[call.model], 0);

describe.each([stores[0], ...stores.slice(2, 3)])('$name store', (store) => {
  test('model: in any order of events, the meters and the settle events equal an independent ledger', async () => {
    const prices = Object.fromEntries(
      Object.entries(PRICE).map(([model, each]) => [model, { input: each, output: each }]),
    );
    const { limiter } = setUpOn(store)(limitsOf(0), { prices });
    const events = collect(limiter, 'settle');
    const answers = new Map();
    const fetch = (_url, { body }) => new Promise((resolve) => answers.set(JSON.parse(body).user, resolve));
    const { upstream, ask } = setUpUpstream([{ url: 'http://127.0.0.1' }], { fetch, prices });
    let respond;
    const handler = () => new Promise((resolve) => (respond = resolve));
    const options = { limiter, key: ({ headers }) => headers.tenant, estimate: ESTIMATE };
    const app = await serve(frameworks[3], options, { handler });
    let version = 0;

    async function play(given, order) {
      const key = `tenant-${app.seen.length}`;
      const request = app.start(undefined, { headers: { tenant: key } });
      await until(() => app.seen.at(-1)?.headers.tenant === key);
      const { lease } = app.seen.at(-1);
      const calls = callsIn(given);
      let isOpen = true;
      let lateRequests = 0;

      function upstreamSteps({ id, model, inputTokens, outputTokens }) {
        let response;
        async function begin() {
          if (!isOpen) lateRequests++;
          response = ask({ model, user: key + id }, {}, upstream.fetchFor(lease));
          await until(() => answers.has(key + id));
        }
        const finish = () =>
          answers.get(key + id)(Response.json({ ...chatReply(inputTokens, outputTokens), id, model })) ?? response;
        return [begin, finish];
      }
      function add({ id, model, inputTokens, outputTokens, report }) {
        lease.add({
          inputTokens,
          outputTokens,
          ...(report !== 'bare' && { model }),
          ...(report === 'with id' && { id }),
        });
      }
      async function closeResponse() {
        const { inputTokens, outputTokens } = (given.response === 'echo' && calls[0]) || OWN;
        const body = new PassThrough();
        body.write(chatChunk(words(WORDS_SEEN)));
        if (given.response === 'exit before it') {
          request.leave();
          await once(lease.signal, 'abort');
          respond({ body: 'too late' });
        } else if (given.response === 'exit mid-stream') {
          respond({ body });
          await once(await request.head, 'data');
          request.leave();
        } else {
          respond({ body: body.end(given.response === 'no usage' ? '' : chatEnd(inputTokens, outputTokens)) });
          await request.whole();
        }
        await until(() => limiter.stats().active === 0);
        isOpen = false;
      }
      function end() {
        if (given.ending !== 'bare settle') isOpen = false;
        if (given.ending === 'cancel') lease.cancel();
        else lease.settle(given.ending === 'settle' ? SETTLED : undefined);
      }

      // Each list keeps its own order, and the lists are interleaved at random.
      const lists = [
        ...calls.filter(({ isUpstream }) => isUpstream).map(upstreamSteps),
        ...calls.filter(({ report }) => report !== 'none').map((call) => [() => add(call)]),
        ...Array.from({ length: given.extensions }, () => [
          () => lease.extend({ inputTokens: 20, maxOutputTokens: 20, signal: undefined }),
        ]),
        ...Array.from({ length: given.changesOfLimits }, () => [() => limiter.setLimits(limitsOf(++version))]),
        ...(given.ending === 'none' ? [] : [[end]]),
        [closeResponse],
      ];
      for (let step = 0; lists.length > 0; step++) {
        const index = order[step] % lists.length;
        await lists[index].shift()();
        if (lists[index].length === 0) lists.splice(index, 1);
      }

      const ledger = ledgerOf(given);
      const on = (model) => tokensOf(ledger.filter((call) => call.model === model));
      const hasRun = given.ending !== 'cancel' || calls.length > 0;
      const expected = {
        requests: Number(hasRun) + lateRequests,
        tokens: tokensOf(ledger),
        slots: 0,
        byModel: [on('main'), on('side')],
        shadow: [on('main'), on('side')],
        microdollars: microdollarsOf(ledger),
        events: [tokensOf(ledger), microdollarsOf(ledger)],
      };
      // The server may notice a closed response a moment after the client.
      await expect.poll(() => observe(key), { interval: 2, timeout: 1000 }).toEqual(expected);
    }

    /** What the meters have used or hold, and what the events add up to. */
    async function observe(key) {
      const [main, side] = [
        await limiter.remaining({ key, model: 'main' }),
        await limiter.remaining({ key, model: 'side' }),
      ];
      const taken = (rows, name, unit) => {
        const { capacity, remaining } = rows.find((row) => row.limit === name && row.unit === unit);
        return capacity - remaining;
      };
      const billed = (read) =>
        events
          .filter((event) => event.key === key)
          .reduce((sum, event) => sum + read(event) - (event.replaces ? read(event.replaces) : 0), 0);
      return {
        requests: taken(main, 'tenant', 'requests'),
        tokens: taken(main, 'tenant', 'tokens'),
        slots: taken(main, 'tenant', 'concurrency'),
        byModel: [main, side].map((rows) => taken(rows, 'model', 'tokens')),
        shadow: [main, side].map((rows) => taken(rows, 'trial', 'tokens')),
        microdollars: Math.round(taken(main, 'budget', 'usd') * 1e6),
        events: [billed(({ usage }) => tokensOf([usage])), billed(({ usd }) => Math.round(usd * 1e6))],
      };
    }

    const property = fc.asyncProperty(story, async (given) => {
      for (const order of given.orders) await play(given, order);
    });
    await fc.assert(property, { seed: 1, numRuns: scaled(20, 200), endOnFailure: true });
    expect(limiter.stats()).toMatchObject({ active: 0, queued: 0 });
  });
});
