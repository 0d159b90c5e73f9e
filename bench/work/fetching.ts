/** Each operation is a model call to the simulated provider, whose answer is checked. */

import assert from 'node:assert/strict';
import type { Limiter } from 'tokenweir';
import { answerTo, bodiesOf, type CallName } from './calls.js';
import { inParallel, type Work } from './work.js';

const CALLERS = 16;
const headers = { 'content-type': 'application/json' };

const baseUrlOf = (port: number): string => `http://127.0.0.1:${port}/v1`;

/** The global `fetch` is looked up for each call, as an SDK's client would. */
function fetching(port: number, name: CallName, send: typeof fetch = (url, init) => fetch(url, init)): Work {
  const url = `${baseUrlOf(port)}/chat/completions`;
  const [nextBody, expected] = [bodiesOf(name), answerTo(name)];
  return inParallel(CALLERS, async () => {
    const response = await send(url, { method: 'POST', headers, body: nextBody() });
    assert.equal(await response.text(), expected);
  });
}

/** `wrap` gives work that makes each round's calls under one lease. What they were charged is checked. */
async function charged(wrap: (limiter: Limiter, key: string) => Work): Promise<Work> {
  const { ampleLimiter, assertCharged, KEY } = await import('../support/charges.js');
  const limiter = ampleLimiter();
  const work = wrap(limiter, KEY);
  let calls = 0;
  return async (count) => {
    await work(count);
    calls += count;
    assertCharged(await limiter.remaining({ key: KEY }), calls);
  };
}

/** The ways to make a call. Each loads only what it uses, so that plain `fetch` runs with no async context. */
export const WAYS = {
  plain: async (port, name) => fetching(port, name),
  async upstream(port, name) {
    const { createUpstream } = await import('tokenweir/upstream');
    const targets = [{ name: 'local', baseURL: baseUrlOf(port), apiKey: false as const }];
    return fetching(port, name, createUpstream({ targets }).fetch);
  },
  async instrument(port, name) {
    (await import('tokenweir/upstream')).instrument();
    const work = fetching(port, name);
    return charged(
      (limiter, key) => (count) => limiter.run({ key, model: 'gpt-4.1', maxOutputTokens: 0 }, () => work(count)),
    );
  },
  async watching(port, name) {
    const { rateLimit } = await import('tokenweir/fetch');
    const work = fetching(port, name);
    return charged((limiter, key) => {
      const handle = rateLimit({ limiter, key: () => key }).wrap(async (request: Request) => {
        await work(Number(request.headers.get('x-calls')));
        return new Response(null, { status: 204 });
      });
      return async (count) => {
        await handle(new Request('http://app/ask', { method: 'POST', headers: { 'x-calls': `${count}` } }));
      };
    });
  },
} satisfies Record<string, (port: number, name: CallName) => Promise<Work>>;

export type Way = keyof typeof WAYS;

export const WAY_TITLES: Record<Exclude<Way, 'plain'>, string> = {
  upstream: 'A call through `upstream.fetch`',
  instrument: 'A call under `instrument()`',
  watching: "A handler's call, watched",
};
