import { once } from 'node:events';
import http from 'node:http';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { gateways, startGateway } from '../support/gateway.js';
import { recordings } from '../support/media.js';
import { scaled } from '../support/soak.js';
import { startProvider } from '../support/upstream.js';

const [express] = gateways;
const AMPLE = [{ tokens: 1e15 }];
const startAnswering = () => startProvider(() => [200, chatReply(1, 0)]);

test('fuzz: whatever its path, a request is refused, or is charged and goes to a model endpoint', async () => {
  const provider = await startAnswering();
  const gateway = await startGateway(express, [provider], { limits: AMPLE });
  const noise = fc.string({
    unit: fc.constantFrom(...'/ / . .. %2e %2F %5c %25 % %00 %ff \\ ; : @ ? # v1 files models m'.split(' ')),
    maxLength: 4,
  });
  const endpoint = fc.constantFrom('/chat/completions', '/models/*:generateContent', '/model/*/converse', '/messages');
  const path = fc
    .tuple(noise, endpoint, noise, fc.oneof(fc.constant(''), noise))
    .map(([before, endpoint, model, after]) => `/${before}${endpoint.replace('*', model)}${after}`);
  const property = fc.asyncProperty(path, async (path) => {
    const request = http.request(gateway.url, {
      method: 'POST',
      path,
      headers: { 'content-type': 'application/json' },
    });
    const [response] = await once(request.end(JSON.stringify(chatRequest())), 'response');
    await buffer(response);
    expect([200, 400, 404]).toContain(response.statusCode);
  });
  await fc.assert(property, { seed: 1, numRuns: scaled(100, 500), examples: [['/model/..%2Fm/converse']] });
  const allowed = /^\/(v1\/(chat\/completions|messages|models\/[^/]+:generateContent)|model\/[^/]+\/converse)$/;
  const strays = provider.calls.filter(({ url }) => !allowed.test(url) || /\/\.\.?\//.test(decodeURIComponent(url)));
  expect([strays, provider.calls.length > scaled(10, 50)]).toEqual([[], true]);
  expect(await gateway.left()).toEqual([1e15 - provider.calls.length]);
});

test('fuzz: a damaged form is forwarded or refused, and leaves no lease open', async () => {
  const gateway = await startGateway(express, [await startAnswering()], { limits: AMPLE });
  const part = (name, rest) => `--b\r\nContent-Disposition: form-data; name="${name}"${rest}\r\n`;
  const file = `; filename="a.wav"\r\n\r\n${recordings.wav(0.002).toString('latin1')}`;
  const form = `${part('model', '\r\n\r\nwhisper-1')}${part('file', file)}${part('n', '\r\n\r\n2')}--b--\r\n`;
  const junk = fc.constantFrom(
    ...['', '\r\n', '--b', '\r\n--b\r\n', '\r\n--b--', '"', ';', '\0', '\xff', "; filename*=x''%"],
    ...['\r\nContent-Type: text/plain; charset=none', part('__proto__', '\r\n\r\nx')],
  );
  const edits = fc.array(fc.tuple(fc.nat(form.length), fc.nat(30), junk), { maxLength: 3 });
  const boundary = fc.oneof(
    { arbitrary: fc.constant('boundary=b'), weight: 3 },
    fc.constantFrom('boundary="b"', 'boundary=""', 'boundary="', 'xboundary=b', `boundary=${'b'.repeat(300)}`, ''),
  );
  const path = fc.constantFrom('/v1/audio/transcriptions', '/v1/images/edits');
  const property = fc.asyncProperty(edits, boundary, path, async (edits, boundary, path) => {
    const body = edits.reduce((text, [at, cut, junk]) => text.slice(0, at) + junk + text.slice(at + cut), form);
    const headers = { 'content-type': `multipart/form-data; ${boundary}` };
    expect([200, 400]).toContain((await gateway.post(Buffer.from(body, 'latin1'), { path, headers })).status);
  });
  await fc.assert(property, { seed: 1, numRuns: scaled(60, 300) });
  expect((await gateway.left())[0]).toBeLessThan(1e15);
});

test('fuzz: no value in a body makes a proxy with weighted targets fail', async () => {
  const providers = [await startAnswering(), await startAnswering()];
  const gateway = await startGateway(express, providers, { limits: AMPLE, target: { weight: 1 } });
  const odd = fc.constantFrom(null, -1, '', 'user', '\ud800', [], {}, { toString: 0 }, [{ toString: 0 }]);
  const some = (names, value) => fc.dictionary(fc.constantFrom(...names.split(' ')), value, { maxKeys: 3 });
  const messages = fc.array(some('role content parts name type', fc.oneof(odd, some('text type', odd))));
  const rest = some('model stream stream_options n max_tokens prompt_cache_key service_tier tools thinking', odd);
  const property = fc.asyncProperty(messages, rest, async (messages, rest) => {
    expect([200, 400, 404]).toContain((await gateway.post(chatRequest('', { messages, ...rest }))).status);
  });
  await fc.assert(property, { seed: 1, numRuns: scaled(60, 300) });
});

/** Each path, the rest of a body for it, and the places where a server may look for its cap. */
const CAPPED = [
  ['/v1/chat/completions', { messages: [] }, 'max_tokens max_completion_tokens n_predict'],
  ['/v1/completions', { prompt: 'hi' }, 'max_tokens n_predict'],
  ['/v1/responses', { input: 'hi' }, 'max_output_tokens'],
  ['/v1/messages', { messages: [] }, 'max_tokens'],
  ['/api/generate', { prompt: 'hi' }, 'options.num_predict'],
  ['/model/gpt-4.1/converse', { messages: [] }, 'inferenceConfig.maxTokens inferenceConfig.max_new_tokens'],
  [
    '/v1beta/models/gpt-4.1:generateContent',
    { contents: [] },
    'generationConfig.maxOutputTokens generationConfig.max_output_tokens generation_config.max_output_tokens',
  ],
];

test.each(CAPPED)('fuzz: no cap that reaches %s is more than the budget can pay for', async (path, rest, places) => {
  const provider = await startAnswering();
  const limits = [{ name: 'spend', usd: 0.04, per: 'month' }];
  const gateway = await startGateway(express, [provider], { limits });
  // The model costs $8 for a million tokens of output.
  const affordable = 5000;
  const cap = fc.constantFrom(null, -1, 0, 0.5, 100, 20_000, '20000', 1e308, 'x', [], true);
  const caps = fc.dictionary(fc.constantFrom(...places.split(' ')), cap);
  let tenant = 0;
  const property = fc.asyncProperty(caps, async (caps) => {
    const body = { model: 'gpt-4.1', ...rest };
    for (const [place, value] of Object.entries(caps)) {
      const [outer, inner] = place.split('.');
      body[outer] = inner ? { ...body[outer], [inner]: value } : value;
    }
    const { status, headers } = await gateway.post(body, { path, headers: { tenant: ++tenant } });
    expect([200, 402, 413]).toContain(status);
    if (status !== 200) return;
    const sent = places
      .split(' ')
      .map((place) => place.split('.').reduce((value, name) => value?.[name], provider.calls.at(-1).body));
    // To llama.cpp and Ollama, -1 means no cap.
    const isLowered = 'x-tokenweir-max-output-tokens' in headers;
    expect(sent.filter((value) => Number(value) > affordable || (isLowered && value === -1))).toEqual([]);
  });
  const [first, ...others] = places.split(' ');
  const examples = others.flatMap((other) => [1, -1].map((value) => [{ [first]: 20_000, [other]: value }]));
  await fc.assert(property, { seed: 1, numRuns: scaled(30, 60), examples });
  expect(provider.calls.length).toBeGreaterThan(10);
});
