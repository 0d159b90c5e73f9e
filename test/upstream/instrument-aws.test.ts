import { createHash, createHmac } from 'node:crypto';
import http from 'node:http';
import http2 from 'node:http2';
import { buffer } from 'node:stream/consumers';
import {
  BedrockRuntimeClient,
  ConverseCommand,
  ConverseStreamCommand,
  CountTokensCommand,
  InvokeModelCommand,
} from '@aws-sdk/client-bedrock-runtime';
import { EventStreamCodec } from '@smithy/eventstream-codec';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import { LimitError } from 'tokenweir';
import { instrumentAws } from 'tokenweir/upstream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { words } from '../support/chat.js';
import { joined } from '../support/clients.js';
import { instrumented, NOTHING, openLease } from '../support/instrument.js';
import { host, latch, until } from '../support/serve.js';

const modelId = 'us.anthropic.claude-sonnet-4-5-20250929-v1:0';
const prices = { [modelId]: { input: 3, output: 15 } };
const credentials = { accessKeyId: 'unused', secretAccessKey: 'secret' };
const ONE_CALL = { input: 20, output: 30, micros: 510 };
const usage = { inputTokens: 20, outputTokens: 30, totalTokens: 50 };
const messages = [{ role: 'user', content: [{ text: 'hi' }] }];
const converse = (maxTokens = 100) => ({ modelId, messages, inferenceConfig: { maxTokens } });

const codec = new EventStreamCodec(
  (bytes) => Buffer.from(bytes).toString(),
  (text) => Buffer.from(text),
);
const STREAM = { 'content-type': 'application/vnd.amazon.eventstream' };
function frame(type, data) {
  const headers = {
    ':message-type': { type: 'string', value: 'event' },
    ':event-type': { type: 'string', value: type },
  };
  return codec.encode({ headers, body: Buffer.from(JSON.stringify(data)) });
}
const delta = (text) => frame('contentBlockDelta', { contentBlockIndex: 0, delta: { text } });

/** Checks Signature Version 4 against the bytes that came. */
function isSigned({ method, url, headers }, bytes) {
  const [, scope, names, signature] = /Credential=\w+\/(.*), SignedHeaders=(.*), Signature=(.*)/.exec(
    headers.authorization,
  );
  const hash = (data) => createHash('sha256').update(data).digest('hex');
  const lines = names.split(';').map((name) => `${name}:${headers[name] ?? headers[':authority']}\n`);
  const request = [method, url.replaceAll('%', '%25'), '', lines.join(''), names, hash(bytes)].join('\n');
  const text = ['AWS4-HMAC-SHA256', headers['x-amz-date'], scope, hash(request)].join('\n');
  const sign = (key, data) => createHmac('sha256', key).update(data).digest();
  return [...scope.split('/'), text].reduce(sign, `AWS4${credentials.secretAccessKey}`).toString('hex') === signature;
}

function reply(url, res) {
  if (url.endsWith('-stream')) {
    return res.writeHead(200, STREAM).end(Buffer.concat([delta('Hel'), delta('lo'), frame('metadata', { usage })]));
  }
  const counts = { 'x-amzn-bedrock-input-token-count': 20, 'x-amzn-bedrock-output-token-count': 30 };
  const content = [{ text: 'Hello' }];
  const isInvoke = url.endsWith('/invoke');
  res.writeHead(200, { 'content-type': 'application/json', ...(isInvoke && counts) });
  res.end(JSON.stringify(isInvoke ? { content } : { output: { message: { role: 'assistant', content } }, usage }));
}

/** Each asks for a reply with a cap, and gives its text. */
const commands = {
  Converse: async (send, cap) => (await send(new ConverseCommand(converse(cap)))).output.message.content[0].text,
  async ConverseStream(send, cap) {
    const { stream } = await send(new ConverseStreamCommand(converse(cap)));
    return joined(stream, (event) => event.contentBlockDelta?.delta.text);
  },
  async InvokeModel(send, max_tokens = 100) {
    const request = {
      anthropic_version: 'bedrock-2023-05-31',
      max_tokens,
      messages: [{ role: 'user', content: 'hi' }],
    };
    const body = new TextEncoder().encode(JSON.stringify(request));
    const response = await send(new InvokeModelCommand({ modelId, contentType: 'application/json', body }));
    return JSON.parse(response.body.transformToString()).content[0].text;
  },
};

describe.each([
  ['HTTP/2', http2, () => undefined],
  ['HTTP/1.1', http, () => new NodeHttpHandler()],
])('over %s', (_name, protocol, requestHandler) => {
  /** `script` answers a call itself if it returns anything. */
  async function setUp(script = (_number, _res) => undefined, usd = 1) {
    const calls = [];
    const server = protocol.createServer(async (req, res) => {
      const bytes = await buffer(req);
      calls.push({ body: JSON.parse(bytes), isSigned: isSigned(req, bytes) });
      if (!script(calls.length - 1, res)) reply(req.url, res);
    });
    const options = { endpoint: await host(server), region: 'us-east-1', credentials, defaultsMode: 'standard' };
    const client = instrumentAws(new BedrockRuntimeClient({ ...options, requestHandler: requestHandler() }));
    onTestFinished(() => client.destroy());
    const payer = await openLease(usd, { prices });
    return { ...payer, client, calls, send: (...args) => payer.run(() => client.send(...args)) };
  }
  const fail = (res, status, type) => res.writeHead(status, { 'x-amzn-errortype': type }).end('{}');

  describe.each(Object.entries(commands))('%s', (_name, ask) => {
    test('is charged once, however often it is instrumented', async () => {
      const { client, send, charged } = await setUp();
      instrumented();
      instrumentAws(client);
      expect([await ask(send), await charged()]).toEqual(['Hello', ONE_CALL]);
    });

    test('is charged once if it is retried', async () => {
      const { send, calls, charged } = await setUp(
        (number, res) => number === 0 && fail(res, 500, 'InternalServerException'),
      );
      expect([await ask(send), calls.length, await charged()]).toEqual(['Hello', 2, ONE_CALL]);
    });

    test('has its cap lowered before it is signed', async () => {
      const { send, calls } = await setUp(undefined, 0.01);
      await ask(send, 50_000);
      const [{ body, isSigned }] = calls;
      expect([body.max_tokens ?? body.inferenceConfig.maxTokens, isSigned]).toEqual([expect.closeTo(660, -1.3), true]);
    });

    test('is refused once on a spent budget', async () => {
      const { send, calls, limiter } = await setUp();
      await limiter.adjust({ key: 'tenant-0' }, { usd: 1 });
      const error = await ask(send).catch((error) => error);
      expect(error).toBeInstanceOf(LimitError);
      expect([error.status, limiter.stats().refused, calls]).toEqual([402, 1, []]);
    });
  });

  test('an error, a count of tokens and a call with no lease are free', async () => {
    const { client, send, charged } = await setUp(
      (number, res) => number === 0 && fail(res, 400, 'ValidationException'),
    );
    await expect(commands.Converse(send)).rejects.toMatchObject({ name: 'ValidationException' });
    await send(new CountTokensCommand({ modelId, input: { converse: { messages } } }));
    await client.send(new ConverseCommand(converse()));
    expect(await charged()).toEqual(NOTHING);
  });

  test('a reply that breaks off is charged, and so is its retry', async () => {
    const { send, calls, charged } = await setUp((number, res) => {
      if (number > 0) return false;
      res.writeHead(200, { 'content-type': 'application/json' }).write('{', () => res.destroy(new Error('Broken.')));
      return true;
    });
    const isAnswered = await commands.Converse(send).then(Boolean, () => false);
    expect(isAnswered).toBe(calls.length === 2);
    expect((await charged()).output).toBe(isAnswered ? 31 : 1);
  });

  test('calls at once on a client that caches its middleware are each charged', async () => {
    const { client, send, charged } = await setUp();
    client.config.cacheMiddleware = true;
    await Promise.all([commands.Converse(send), commands.Converse(send)]);
    expect((await charged()).micros).toBe(2 * ONE_CALL.micros);
  });

  test('an abort before the head is charged a usual reply', async () => {
    const { send, calls, charged } = await setUp(() => true);
    const aborter = new AbortController();
    const sent = send(new ConverseCommand(converse()), { abortSignal: aborter.signal });
    await until(() => calls.length === 1);
    aborter.abort();
    await expect(sent).rejects.toMatchObject({ name: 'AbortError' });
    expect((await charged()).output).toBe(100);
  });

  test('a call that is aborted while it waits is free', async () => {
    const gate = latch();
    const { send, calls, limiter, charged } = await setUp(
      (_number, res) => gate.opened.then(() => reply('', res)),
      0.01,
    );
    const first = commands.Converse(send, 600);
    await until(() => calls.length === 1);
    const aborter = new AbortController();
    const second = send(new ConverseCommand(converse(600)), { abortSignal: aborter.signal }).catch((error) => error);
    await until(() => limiter.stats().queued === 1);
    aborter.abort();
    await until(() => limiter.stats().queued === 0);
    gate.open();
    await first;
    expect([(await second).name, calls.length, await charged()]).toEqual(['AbortError', 1, ONE_CALL]);
  });

  test('an abort in mid-stream is charged what was seen', async () => {
    const { send, charged } = await setUp((_number, res) => res.writeHead(200, STREAM).write(delta(words(40))) || true);
    const aborter = new AbortController();
    const { stream } = await send(new ConverseStreamCommand(converse()), { abortSignal: aborter.signal });
    await joined(stream, () => aborter.abort()).catch(() => {});
    expect((await charged()).output).toSatisfy((tokens) => tokens >= 40 && tokens < 60);
  });
});

test('anything but a client is refused', () => {
  expect(() => instrumentAws({})).toThrow('a client of the AWS SDK');
});
