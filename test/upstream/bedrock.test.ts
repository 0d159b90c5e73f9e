import { EventStreamCodec } from '@smithy/eventstream-codec';
import { describe, expect, test } from 'vitest';
import { collect, setUp } from '../support/limiter.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const codec = new EventStreamCodec(String, Buffer.from);

function message(kind, name, body) {
  const headers = {
    [`:${kind}-type`]: { type: 'string', value: name },
    ':message-type': { type: 'string', value: kind },
  };
  return codec.encode({ headers, body: Buffer.from(JSON.stringify(body)) });
}

const exception = (name) => message('exception', name, { message: 'It did not work.' });
const answer = (text) =>
  Buffer.concat([
    message('event', 'contentBlockDelta', { contentBlockIndex: 0, delta: { text } }),
    message('event', 'metadata', { usage: { inputTokens: 20, outputTokens: 30, totalTokens: 50 } }),
  ]);

/** Makes a call to a provider that gives these streams in turn. Gives the attempts, the bytes and the tokens charged. */
async function callWith(...streams) {
  const provider = await startProvider(({ number }, res) =>
    res.writeHead(200, { 'content-type': 'application/vnd.amazon.eventstream' }).end(streams[number]),
  );
  const { upstream, elapse } = setUpUpstream([provider], { target: { baseURL: provider.url } });
  const { limiter } = setUp([{ tokens: 10_000 }]);
  const settled = collect(limiter, 'settle');
  const lease = await limiter.acquire();
  const init = { method: 'POST', body: JSON.stringify({ messages: [{ role: 'user', content: [{ text: 'hi' }] }] }) };
  const url = `${provider.url}/model/amazon.nova-pro-v1:0/converse-stream`;
  const response = await elapse(upstream.fetchFor(lease)(url, init));
  const bytes = Buffer.from(await response.arrayBuffer());
  lease.settle();
  return [provider.calls.length, bytes, settled[0].usage.inputTokens + settled[0].usage.outputTokens];
}

describe('a Bedrock stream that opens with an exception', () => {
  test.each(['throttlingException', 'serviceUnavailableException'])('is tried again after a %s', async (name) => {
    expect(await callWith(exception(name), answer('Hello'))).toEqual([2, answer('Hello'), 50]);
  });

  test('is tried again after an error that has only a code', async () => {
    const headers = { ':error-code': { type: 'string', value: 'InternalFailure' } };
    const error = codec.encode({ headers, body: Buffer.alloc(0) });
    expect(await callWith(error, answer('Hello'))).toEqual([2, answer('Hello'), 50]);
  });

  test('is passed on, free of charge, if the request is at fault', async () => {
    const stream = Buffer.from(exception('validationException'));
    expect(await callWith(stream)).toEqual([1, stream, 0]);
  });

  test("cannot be imitated by the model's words", async () => {
    const stream = answer(':exception-type throttlingException');
    expect(await callWith(stream)).toEqual([1, stream, 50]);
  });
});
