import { Readable } from 'node:stream';
import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { clients } from '../support/clients.js';
import { policyFrameworks } from '../support/frameworks.js';
import { collect, leftOf } from '../support/limiter.js';
import { providerReply } from '../support/providers.js';
import { serve } from '../support/serve.js';

const events = (...chunks) => ({ headers: { 'content-type': 'text/event-stream' }, body: Readable.from(chunks) });

describe.each(policyFrameworks)('$name', (framework) => {
  describe('the OpenAI client', () => {
    const clientOf = (app, options = {}) => new OpenAI({ baseURL: `${app.url}/v1`, apiKey: 'test', ...options });

    test('gets a 429, waits as told and then succeeds', async () => {
      // The client sleeps on the real clock, so here the limiter uses it too.
      const app = await serve(framework, { limits: [{ requests: 1, per: 400 }], maxWait: 0, clock: undefined });
      const refused = collect(app.limiter, 'refuse');
      const client = clientOf(app);
      await client.models.list();
      const reply = await client.chat.completions.create(chatRequest());
      expect(reply.choices[0].message.content).toBe('Hello');
      expect(refused[0]).toMatchObject({ status: 429 });
    });

    test('shows the message of a refusal, and does not retry a hopeless one', async () => {
      const app = await serve(framework, { limits: [{ name: 'tiny', tokens: 5 }] });
      await expect(clientOf(app).chat.completions.create(chatRequest())).rejects.toMatchObject({
        status: 413,
        code: 'request_too_large',
        message: '413 This request needs 8 tokens, but limit "tiny" allows 5.',
      });
      expect(app.limiter.stats().refused).toBe(1);
    });
  });

  test.each(clients)('the $name client is charged exactly, streamed or not, and then refused', async (client) => {
    function handler({ url, body }) {
      const reply = providerReply(url, body);
      return Array.isArray(reply) ? events(...reply) : { body: reply };
    }
    const limits = [{ name: 'own', requests: 2, tokens: 10_000, when: { model: client.model } }];
    const app = await serve(framework, { limits, maxWait: 0 }, { handler });
    const { whole, streamed } = client.connect(app.url);
    expect([await whole(), await streamed()]).toEqual(['Hello', 'Hello']);
    await app.idle();
    expect(await leftOf(app.limiter, { key: '127.0.0.1', model: client.model })).toEqual([0, 9900]);
    await expect(whole()).rejects.toMatchObject({
      status: 429,
      message: expect.stringContaining('reached for requests'),
    });
  });
});
