// The model calls of a handler, at the edges of its request.
import { memoryStore } from 'tokenweir';
import { describe, expect, test } from 'vitest';
import { chatReply } from '../support/chat.js';
import { policyFrameworks } from '../support/frameworks.js';
import { chat, instrumented, post } from '../support/instrument.js';
import { collect } from '../support/limiter.js';
import { latch, serve } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const ANSWER = { body: { answer: 'Hello' } };
const budget = () => ({ limits: [{ usd: 10, per: 'month' }], store: memoryStore() });
const askOwnApi = (app) => app.post({ question: 'Why?' }, { path: '/ask' });

describe.each(policyFrameworks)('$name', (framework) => {
  async function chargeOf(handler) {
    const app = await serve(framework, budget(), { handler });
    const settled = collect(app.limiter, 'settle');
    await askOwnApi(app);
    await app.idle();
    return { usage: settled[0].usage, source: settled[0].source, warnings: app.warnings.map(({ code }) => code) };
  }

  test.each([
    [
      'upstream',
      (provider) => {
        const { upstream, ask } = setUpUpstream([provider]);
        return (lease) => ask({}, {}, upstream.fetchFor(lease));
      },
    ],
    ['instrument()', (provider) => instrumented() && ((lease) => lease.bind(chat)(provider))],
  ])('under a limit on requests alone, only calls by %s after the response count as requests', async (_name, setUp) => {
    const call = setUp(await startProvider());
    async function statusOf(lease) {
      const reply = await call(lease);
      await reply.text();
      return reply.status;
    }
    const handler = async ({ lease }) => ({ body: [await statusOf(lease), await statusOf(lease)] });
    const app = await serve(framework, { limits: [{ requests: 2 }], maxWait: 0 }, { handler });
    const during = (await askOwnApi(app)).json();
    await app.idle();
    const [{ lease }] = app.seen;
    const after = [await statusOf(lease), await statusOf(lease), await statusOf(lease)];
    expect({ during, after }).toEqual({ during: [200, 200], after: [200, 429, 429] });
  });

  describe.each([
    ['watched', () => {}],
    ['under instrument()', instrumented],
  ])('a whole reply that the handler gives up on, %s', (_name, prepare) => {
    test.each([
      [undefined, 1024],
      [300, 300],
    ])('with the cap %s is charged a usual reply of %i tokens', async (cap, outputTokens) => {
      prepare();
      const asked = latch();
      const provider = await startProvider((_call, res) => asked.open() ?? res);
      async function handler() {
        const patience = new AbortController();
        asked.opened.then(() => patience.abort(new DOMException('Too slow.', 'TimeoutError')));
        await chat(provider, { max_tokens: cap }, { signal: patience.signal }).catch(() => {});
        return ANSWER;
      }
      const app = await serve(framework, budget(), { handler });
      const settled = collect(app.limiter, 'settle');
      await askOwnApi(app);
      await app.limiter.close();
      expect(settled.flatMap(({ calls }) => calls).filter(({ model }) => model === 'gpt-4.1')).toMatchObject([
        { source: 'estimated', usage: { inputTokens: 8, outputTokens } },
      ]);
    });
  });

  test('a watched call that goes on in the background is charged a usual reply', async () => {
    const provider = await startProvider(() => [200, { id: 'resp_1', object: 'response', status: 'queued' }]);
    const body = { model: 'gpt-4.1', input: 'hi', background: true, max_output_tokens: 300 };
    const handler = async () => (await (await post(`${provider.url}/v1/responses`, body)).text()) && ANSWER;
    expect(await chargeOf(handler)).toMatchObject({ source: 'estimated', usage: { outputTokens: 300 } });
  });

  test('a request that names no model raises no warning if its watched calls have a price', async () => {
    const provider = await startProvider(() => [200, chatReply(1000, 500)]);
    const handler = async () => (await (await chat(provider)).text()) && ANSWER;
    expect(await chargeOf(handler)).toMatchObject({ source: 'reported', warnings: [] });
  });

  test('a request that names no model raises a warning once it is charged the fallback price', async () => {
    expect((await chargeOf(() => ANSWER)).warnings).toContain('unpriced_model');
  });
});
