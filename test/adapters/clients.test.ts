import { Readable } from 'node:stream';
import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { chatChunk, chatEnd, chatRequest } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect } from '../support/limiter.js';
import { serve } from '../support/serve.js';

const events = (...chunks) => ({ headers: { 'content-type': 'text/event-stream' }, body: Readable.from(chunks) });

describe.each(frameworks)('$name', (framework) => {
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

    test('is charged exactly the usage of a stream', async () => {
      const handler = () => events(chatChunk('Hel'), chatChunk('lo'), chatEnd(123, 45));
      const app = await serve(framework, { limits: [{ tokens: 1000 }] }, { handler });
      let text = '';
      for await (const chunk of await clientOf(app).chat.completions.create(chatRequest('hi', { stream: true }))) {
        text += chunk.choices[0]?.delta.content ?? '';
      }
      expect([text, await app.left()]).toEqual(['Hello', [1000 - 168]]);
    });
  });
});
