import { once } from 'node:events';
import http2 from 'node:http2';
import { memoryStore } from 'tokenweir';
import { createUpstream } from 'tokenweir/upstream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { prices } from '../support/billing-provider.js';
import { chatReply, chatRequest } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { instrumented } from '../support/instrument.js';
import { serve } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

const FAILURE = { status: 500, headers: { 'Retry-After': '7' }, body: { oops: true } };

/** An app whose handler calls each of `models` and then runs `finish`. A call to gpt-4.1 finds its limit used up. */
async function startApp(framework, way, models, finish, app = {}) {
  const { url } = await startProvider(({ body }) => [200, { ...chatReply(20, 30), model: body.model }]);
  const upstream = createUpstream({ targets: [{ name: 'provider', baseURL: `${url}/v1`, apiKey: false }] });
  onTestFinished(() => upstream.close());
  if (way === 'instrument()') instrumented();
  async function handler({ lease }) {
    lease.add({ model: 'gpt-4.1', inputTokens: 3600, outputTokens: 0 });
    const call = way === 'upstream' ? upstream.fetchFor(lease) : fetch;
    for (const model of models) {
      const body = JSON.stringify(chatRequest('hi', { model, max_tokens: 100 }));
      await (await call(`${url}/v1/chat/completions`, { method: 'POST', body })).text();
    }
    return finish();
  }
  const limits = [{ tokens: 3600, per: '1h', by: ['key', 'model'] }];
  return serve(framework, { limits, estimate: false, maxWait: 0, store: memoryStore(), prices }, { handler, ...app });
}

const ask = (app) => app.post({}, { path: '/ask' });

describe.each(frameworks)('$name', (framework) => {
  test.each(['instrument()', 'upstream'])("a 500 after a refusal by %s has the refusal's head", async (way) => {
    const app = await startApp(framework, way, ['gpt-4.1'], () => FAILURE);
    const { status, headers, json } = await ask(app);
    expect({ status, body: json() }).toEqual({ status: 429, body: { oops: true } });
    expect(Number(headers['retry-after'])).toBeGreaterThan(100);
    expect(Number(headers['retry-after'])).toBe(Math.ceil(headers['retry-after-ms'] / 1000));
  });

  test("an answer with the refusal's own status gets its Retry-After", async () => {
    const app = await startApp(framework, 'upstream', ['gpt-4.1'], () => ({ status: 429, body: {} }));
    expect(Number((await ask(app)).headers['retry-after'])).toBeGreaterThan(100);
  });

  test('its reason phrase is that of the new status', async () => {
    const app = await startApp(framework, 'upstream', ['gpt-4.1'], () => FAILURE);
    expect((await app.start({}, { path: '/ask' }).head).statusMessage).toBe('Too Many Requests');
  });

  test("an app's other answers stand", async () => {
    const app = await startApp(framework, 'upstream', ['gpt-4.1'], () => ({ body: { isCached: true } }));
    const { status, headers } = await ask(app);
    expect({ status, wait: headers['retry-after'] }).toEqual({ status: 200, wait: undefined });
  });

  test.each(['instrument()', 'upstream'])('a 500 stands if %s has admitted a later call', async (way) => {
    const app = await startApp(framework, way, ['gpt-4.1', 'claude-sonnet-5'], () => FAILURE);
    const { status, headers } = await ask(app);
    expect({ status, wait: headers['retry-after'] }).toEqual({ status: 500, wait: '7' });
  });

  // A plain fetch handler's error is its server's to answer.
  test.skipIf(framework.name === 'fetch')("the error handler's 500 is replaced too", async () => {
    const app = await startApp(framework, 'upstream', ['gpt-4.1'], () => Promise.reject(new Error('No answer')));
    expect((await ask(app)).status).toBe(429);
  });

  test.runIf(framework.hasHttp2)('a 500 is replaced on HTTP/2', async () => {
    const app = await startApp(framework, 'upstream', ['gpt-4.1'], () => FAILURE, { http2: true });
    const session = http2.connect(app.url);
    const [headers] = await once(session.request({ ':path': '/ask' }).resume(), 'response');
    session.close();
    expect(headers).toMatchObject({ ':status': 429, 'retry-after-ms': expect.any(String) });
  });
});
