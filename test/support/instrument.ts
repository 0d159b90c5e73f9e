import { memoryStore } from 'tokenweir';
import { instrument } from 'tokenweir/upstream';
import { onTestFinished } from 'vitest';
import { prices } from './billing-provider.js';
import { chatRequest } from './chat.js';
import { collect, setUp } from './limiter.js';
import { until } from './serve.js';

/** Where the `fetch` of this version of Node finds its dispatcher. */
const GLOBAL = Symbol.for(`undici.globalDispatcher.${Number.parseInt(process.versions.undici, 10) >= 8 ? 2 : 1}`);
new Headers();

/** An `Agent` that this version of Node can use. */
export const Agent = globalThis[GLOBAL].constructor;

/** Does what undici's `setGlobalDispatcher` does, until the test ends. */
export function useDispatcher(dispatcher) {
  const earlier = globalThis[GLOBAL];
  globalThis[GLOBAL] = dispatcher;
  onTestFinished(() => {
    globalThis[GLOBAL] = earlier;
  });
  return dispatcher;
}

/** Instruments the process until the test ends. */
export function instrumented() {
  const stop = instrument();
  onTestFinished(stop);
  return stop;
}

export const budgetOf = (usd) => ({ limits: [{ name: 'spend', usd, per: 'month' }], store: memoryStore(), prices });

/** What each key has been charged, by the `settle` events, with dollars in millionths. */
export function chargesIn(events) {
  const charges = {};
  const replaced = new Set(events.map(({ replaces }) => replaces?.id));
  for (const { key, usage, usd } of events.filter(({ id }) => !replaced.has(id))) {
    charges[key] ??= { input: 0, output: 0, micros: 0 };
    charges[key].input += usage.inputTokens;
    charges[key].output += usage.outputTokens;
    charges[key].micros += Math.round(usd * 1e6);
  }
  return charges;
}

export const NOTHING = { input: 0, output: 0, micros: 0 };

/** A budget with one open lease, which has reserved nothing. */
export async function openLease(usd = 1, options = {}) {
  const { limits, ...rest } = budgetOf(usd);
  const { limiter, clock } = setUp(limits, { ...rest, ...options });
  const events = collect(limiter, 'settle');
  const lease = await limiter.acquire({ key: 'tenant-0', model: 'gpt-4.1', inputTokens: 0, maxOutputTokens: 0 });
  const budget = async () => (await limiter.remaining({ key: 'tenant-0' }))[0];
  return {
    limiter,
    clock,
    lease,
    budget,
    run: (work) => lease.bind(work)(),
    /** What the calls have been charged, once none of them holds anything. The lease ends. */
    async charged() {
      await until(async () => (await budget()).held === 0);
      lease.cancel();
      return chargesIn(events)['tenant-0'] ?? NOTHING;
    },
  };
}

export const post = (url, body, init = {}) =>
  fetch(url, { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body), ...init });

export const chat = ({ url }, body = {}, init = {}) =>
  post(`${url}/v1/chat/completions`, chatRequest('hi', body), init);
