import { EventStreamCodec } from '@smithy/eventstream-codec';
import fc from 'fast-check';
import { readUsage } from 'tokenweir';
import { expect, test } from 'vitest';
import { chatChunk, chatEnd, chatReply, event } from '../support/chat.js';
import { setUp } from '../support/limiter.js';
import { scaled } from '../support/soak.js';
import { setUpUpstream } from '../support/upstream.js';

const NOWHERE = { url: 'http://127.0.0.1' };
const EVENTS = { 'content-type': 'text/event-stream' };

const headerText = fc.oneof(
  fc.constantFrom('0', '1', '7', '100', '0.5', '-1', '1e-320', '1e-9', '1e14', '1e400', 'Infinity', 'NaN', '0x10', ''),
  fc.constantFrom('6m0.5s', '.s', '1.2.3ms', `${'9'.repeat(400)}h`, '1, 2', '+275760-09-13', '2027-01-01T00:00:09Z'),
  fc.string({ unit: fc.constantFrom(...'0123456789.hms-e ') }),
);
const QUOTA_HEADERS = ['x-ratelimit-*-requests', 'x-ratelimit-*-tokens', 'anthropic-ratelimit-output-tokens-*'];
const quotaHeaders = fc
  .array(fc.tuple(fc.constantFrom(...QUOTA_HEADERS), fc.option(headerText), headerText, headerText), { maxLength: 3 })
  .map((reports) =>
    reports.flatMap(([name, ...values]) =>
      ['limit', 'remaining', 'reset'].flatMap((part, at) =>
        values[at] ? [[name.replace('*', part), values[at]]] : [],
      ),
    ),
  );
const retryHeaders = fc.dictionary(fc.constantFrom('retry-after', 'retry-after-ms', 'x-should-retry'), headerText);

test("fuzz: no header of a provider's breaks a call, or shuts the provider out for more than two days", async () => {
  const replies = fc.array(fc.tuple(fc.constantFrom(200, 200, 429, 503), quotaHeaders, retryHeaders), { maxLength: 4 });
  const property = fc.asyncProperty(replies, async (script) => {
    let next;
    const fetch = async () => Response.json(chatReply(8, 9), next);
    const { upstream, clock, ask } = setUpUpstream([NOWHERE], { fetch, maxAttempts: 1, maxWait: 0 });
    for (const [status, quota, retry] of script) {
      next = { status, headers: [...new Map(quota), ...Object.entries(retry)] };
      expect([status, 429, 503]).toContain((await ask()).status);
      const figures = upstream
        .status()[0]
        .models.flatMap(({ quota, restsUntil, pausedUntil }) => [
          ...quota.flatMap(({ limit, remaining, perMs }) => [limit, remaining, perMs]),
          Number(restsUntil ?? 0),
          Number(pausedUntil ?? 0),
        ]);
      expect(figures.filter((figure) => !(figure >= 0 && figure < Infinity))).toEqual([]);
      await clock.advance('2s');
    }
    next = undefined;
    await clock.advance('2d');
    expect([(await ask()).status, upstream.limiter.stats().active]).toEqual([200, 0]);
    await upstream.close();
  });
  const tiny = Object.entries({ 'x-ratelimit-limit-requests': '1e-320', 'x-ratelimit-remaining-requests': '0' });
  await fc.assert(property, { seed: 1, numRuns: scaled(60, 300), examples: [[[[200, tiny, {}]]]] });
});

/** A value that cannot be turned into text or a number is among them. */
const odd = fc.constantFrom(null, -1, 1e308, '', 'x', [], [[]], {}, { toString: 0 }, [{ toString: 0 }]);
const some = (fields) => fc.oneof(odd, fc.record(fields, { requiredKeys: [] }));
const detail = some({ reason: odd, retryDelay: odd, violations: fc.array(some({ quotaId: odd }), { maxLength: 2 }) });
const error = some({ code: odd, status: odd, type: odd, message: odd, details: fc.array(detail, { maxLength: 2 }) });

test("fuzz: a provider's error reaches the caller with its status, whatever is in it", async () => {
  const property = fc.asyncProperty(fc.constantFrom(200, 400, 429, 500), error, async (status, error) => {
    const fetch = async () =>
      status === 200 ? new Response(event({ error }), { headers: EVENTS }) : Response.json({ error }, { status });
    const { upstream, ask } = setUpUpstream([NOWHERE], { fetch, maxAttempts: 1 });
    const response = await ask({ stream: true });
    expect(await response.text()).toContain(JSON.stringify({ error }));
    expect([response.status, upstream.limiter.stats().active]).toEqual([status, 0]);
    await upstream.close();
  });
  await fc.assert(property, { seed: 1, numRuns: scaled(80, 400) });
});

function inPieces(bytes, cuts) {
  const ends = [...new Set([...cuts.map((cut) => 1 + (cut % bytes.length)), bytes.length])].sort((a, b) => a - b);
  return ReadableStream.from(ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end)));
}

test('fuzz: a stream loses only its usage event and is charged that usage, wherever it is split', async () => {
  let body;
  const { ask, upstream } = setUpUpstream([NOWHERE], { fetch: async () => new Response(body, { headers: EVENTS }) });
  const { limiter, left } = setUp([{ tokens: 1e6 }]);
  const text = fc.oneof(fc.string({ unit: 'binary' }), fc.constantFrom('"choices":[]', chatEnd(1, 1), '\\', '\n\n'));
  const events = fc.array(fc.oneof(text.map(chatChunk), fc.constantFrom(': ping\n\n', event({ choices: [] }))));
  const newlines = fc.constantFrom('\n', '\r\n');
  let key = 0;
  const property = fc.asyncProperty(events, newlines, fc.array(fc.nat()), async (events, newline, cuts) => {
    const streamWith = (end) => [...events, end].join('').replaceAll('\n', newline);
    body = inPieces(Buffer.from(streamWith(chatEnd(20, 30))), cuts);
    const lease = await limiter.acquire({ key: ++key, inputTokens: 0, maxOutputTokens: 0 });
    const response = await ask({ stream: true }, {}, upstream.fetchFor(lease));
    expect(await response.text()).toBe(streamWith('data: [DONE]\n\n'));
    lease.cancel();
    expect(await left({ key })).toEqual([1e6 - 50]);
  });
  await fc.assert(property, { seed: 1, numRuns: scaled(80, 400) });
});

test("fuzz: Amazon's event stream gives its true usage or none, whichever byte is damaged", () => {
  const codec = new EventStreamCodec(String, Buffer.from);
  const message = (data) => codec.encode({ headers: {}, body: Buffer.from(JSON.stringify(data)) });
  const stream = Buffer.concat([
    message({ contentBlockIndex: 0, delta: { text: 'Hello' } }),
    message({ metrics: { latencyMs: 1 }, usage: { inputTokens: 20, outputTokens: 30, totalTokens: 50 } }),
  ]);
  const usage = readUsage(stream);
  expect(usage).toMatchObject({ inputTokens: 20, outputTokens: 30 });
  const property = fc.property(fc.nat(stream.length - 1), fc.nat(255), (at, byte) => {
    expect([usage, undefined]).toContainEqual(readUsage(Buffer.from(stream).fill(byte, Math.max(at, 1), at + 1)));
    expect(readUsage(stream.subarray(0, at))).toBeUndefined();
  });
  fc.assert(property, { seed: 1, numRuns: scaled(200, 1000) });
});
