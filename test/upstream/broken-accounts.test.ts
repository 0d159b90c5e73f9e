import { describe, expect, test } from 'vitest';
import { chatChunk, event } from '../support/chat.js';
import { gateways, startGateway } from '../support/gateway.js';
import { collect } from '../support/limiter.js';
import { NEEDS_TRAFFIC, recordedErrors } from '../support/traffic.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const targetOf = (response) => response.headers.get('x-tokenweir-target');
const failing = (status, message, code = undefined) => [status, { error: { message, code } }];

/** Makes calls in a row to two targets, which answer as their scripts say. */
async function afterCalls(count, scripts, body = {}) {
  const providers = [await startProvider(scripts[0]), await startProvider(scripts[1])];
  const { ask, upstream } = setUpUpstream(providers);
  const warnings = collect(upstream.limiter, 'warning');
  const served = [];
  for (let call = 0; call < count; call++) {
    const response = await ask(body);
    await response.text().catch(() => {});
    served.push(targetOf(response));
  }
  return {
    served: served.join(''),
    triesOfFirst: providers[0].calls.length,
    isResting: upstream.status()[0].models[0].restsUntil !== undefined,
    warnings: warnings.map(({ code, message }) => `${code}: ${message}`),
  };
}

describe('an account that is broken', () => {
  test.each([
    failing(429, "This request would exceed your account's monthly spend limit. Please try again later."),
    failing(429, 'Your project has exceeded its monthly spending cap.'),
    failing(429, 'Your account is not active, please check your billing details.', 'billing_not_active'),
    failing(400, 'This organization has been disabled.'),
    failing(403, 'This organization has been disabled.'),
    [400, { code: 'Client specified an invalid argument', error: 'Incorrect API key provided: xa***.' }],
  ])('rests at once, and is reported, after %d %j', async (...answer) => {
    expect(await afterCalls(3, [() => answer])).toEqual({
      served: 'bbb',
      triesOfFirst: 1,
      isResting: true,
      warnings: [expect.stringMatching(/^upstream_failed: The target "a" .*out of credit/)],
    });
  });

  test.each([
    failing(403, 'Country, region, or territory not supported', 'unsupported_country_region_territory'),
    failing(403, 'Your API key does not have permission to use the specified resource.'),
    [403, 'Forbidden'],
  ])('rests once another has served five calls that got %d %j', async (...answer) => {
    expect(await afterCalls(8, [() => answer])).toEqual({
      served: 'bbbbbbbb',
      triesOfFirst: 5,
      isResting: true,
      warnings: [expect.stringContaining('does not allow'), expect.stringContaining('keeps failing')],
    });
  });

  test('rests once it has cut five streams', async () => {
    function cut(_call, res) {
      res.writeHead(200, { 'content-type': 'text/event-stream' }).write(chatChunk('Hel'), () => res.destroy());
      return res;
    }
    const { triesOfFirst, warnings } = await afterCalls(8, [cut], { stream: true });
    expect({ triesOfFirst, warnings }).toEqual({
      triesOfFirst: 5,
      warnings: [expect.stringMatching(/^upstream_failed: The target "a" keeps failing/)],
    });
  });

  test('is reported by the proxy even if it is the only one', async () => {
    const app = await startGateway(gateways[0], [await startProvider(() => failing(403, 'Request not allowed'))]);
    expect({ status: (await app.post()).status, warnings: app.warnings.map(({ code }) => code) }).toEqual({
      status: 403,
      warnings: ['upstream_failed'],
    });
  });
});

describe("a client's own bad requests rest no target", () => {
  test('if their errors come inside streams that have been passed on', async () => {
    let stream;
    const provider = await startProvider((_call, res) => {
      stream = res.writeHead(200, { 'content-type': 'text/event-stream' });
      stream.write(event({ type: 'response.created', response: { id: 'resp_1' } }));
      return res;
    });
    const { ask, upstream } = setUpUpstream([provider]);
    for (let call = 0; call < 5; call++) {
      const response = await ask({ stream: true });
      stream.end(event({ type: 'response.failed', response: { error: { code: 'context_length_exceeded' } } }));
      await response.text();
    }
    expect(upstream.status()[0].models[0].restsUntil).toBeUndefined();
  });

  test.each([
    failing(403, 'Request not allowed'),
    failing(401, 'You have insufficient permissions for this operation. Missing scopes: api.model.images.request.'),
    failing(400, 'prompt is too long: 250000 tokens > 200000 maximum'),
  ])('if every target answers %d %j', async (...answer) => {
    expect(await afterCalls(8, [() => answer, () => answer])).toMatchObject({ triesOfFirst: 8, isResting: false });
  });

  test.each([
    failing(403, 'You do not have permission to access the File abc or it may not exist.'),
    failing(403, 'CachedContent not found (or permission denied)'),
    failing(403, 'gpt-4.1 requires moderation on OpenRouter. Your input was flagged for "violence".'),
    failing(400, "Invalid value: 'This organization has been disabled.'"),
    failing(400, "Invalid value: 'This request would exceed your account's monthly spend limit.'"),
  ])('if one answers %d %j', async (...answer) => {
    expect(await afterCalls(8, [() => answer])).toEqual({
      served: 'aaaaaaaa',
      triesOfFirst: 8,
      isResting: false,
      warnings: [],
    });
  });
});

describe('a 400 that is about one model or host', () => {
  const tooLong = failing(400, "This model's maximum context length is 8192 tokens.", 'context_length_exceeded');

  test.each([
    tooLong,
    failing(400, 'Unexpected value(s) `effort-2025-11-24` for the `anthropic-beta` header.'),
    failing(400, 'context_management: Extra inputs are not permitted'),
    failing(400, 'The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).'),
    failing(400, 'max_tokens is too large: 50000. This model supports at most 16384 completion tokens.'),
    failing(400, 'Unrecognized request argument supplied: reasoning_effort'),
  ])('does not end the chain: %d %j', async (...answer) => {
    const providers = [await startProvider(() => [503, {}]), await startProvider(() => answer), await startProvider()];
    expect(targetOf(await setUpUpstream(providers).ask())).toBe('c');
  });

  test.each([401, 529])(
    'is what the client hears, if the first target answers %d for the same model',
    async (status) => {
      const providers = [await startProvider(() => [status, {}]), await startProvider(() => tooLong)];
      const response = await setUpUpstream(providers).ask();
      expect({ status: response.status, tries: providers[0].calls.length }).toEqual({ status: 400, tries: 1 });
    },
  );

  test("goes on to a route's next model", async () => {
    const provider = await startProvider(({ body }) => (body.model === 'gpt-4' ? tooLong : undefined));
    const { ask } = setUpUpstream([provider], { routes: { smart: ['gpt-4', 'gpt-4.1'] } });
    expect((await ask({ model: 'smart' })).headers.get('x-tokenweir-model')).toBe('gpt-4.1');
  });

  test.each([
    ['as a status', tooLong],
    ['in a stream', [200, [event(tooLong[1])]]],
  ])("reaches the proxy's client %s if nothing else serves", async (_name, answer) => {
    const provider = await startProvider(() => answer);
    const app = await startGateway(gateways[0], [provider, provider]);
    const { status, bytes } = await app.post();
    expect({ status, text: String(bytes), left: await app.left() }).toEqual({
      status: answer[0],
      text: expect.stringContaining('context_length_exceeded'),
      left: [1000],
    });
  });
});

test('of the recorded errors, those that another target might not give fail over', async (t) => {
  t.skip(recordedErrors.length === 0, NEEDS_TRAFFIC);
  const passedOn = [];
  const failedOver = [];
  for (const { status, responseBody } of recordedErrors) {
    const body = JSON.parse(responseBody);
    const { served } = await afterCalls(1, [() => [status, body]]);
    if (status !== 400) expect(served, responseBody).toBe('b');
    else (served === 'a' ? passedOn : failedOver).push(body.error.message);
  }
  const isAboutModel = (message) => /\bmodel\b.*does not (exist|support)|with this model/.test(message);
  expect(failedOver).toHaveLength(6);
  expect({ failedOver: failedOver.every(isAboutModel), passedOn: passedOn.filter(isAboutModel) }).toEqual({
    failedOver: true,
    passedOn: [],
  });
});
