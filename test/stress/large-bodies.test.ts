import { once } from 'node:events';
import http from 'node:http';
import { gzipSync } from 'node:zlib';
import { describe, expect, test, vi } from 'vitest';
import { startNode } from '../support/processes.js';
import { host } from '../support/serve.js';
import { isSoak } from '../support/soak.js';

const MIB = 1024 * 1024;
const AT_ONCE = 27;
const JSON_TYPE = { 'content-type': 'application/json' };
const CHAT_PATH = '/v1/chat/completions';

const chat = (content) => `{"model":"gpt-4.1","stream":true,"messages":[{"role":"user","content":${content}}]}`;
const plain = (content) => ({ path: CHAT_PATH, headers: JSON_TYPE, body: Buffer.from(chat(content)) });
const gzipped = (item, count) => ({
  path: CHAT_PATH,
  headers: { ...JSON_TYPE, 'content-encoding': 'gzip' },
  body: gzipSync(chat(`[${Array(count).fill(item)}]`)),
});
const longText = () => 'word '.repeat((31.9 * MIB) / 5);
const field = (name, value) => `--b\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n${value}\r\n`;

const REQUESTS = {
  'an image of 20 MB': () =>
    plain(`[{"type":"image_url","image_url":{"url":"data:image/png;base64,${'A'.repeat(20e6)}"}}]`),
  'ten million empty objects': () => gzipped('{}', 1e7),
  'nearly a million parts': () => gzipped('{"34":0}', 333_000),
  'nearly 200 levels': () => gzipped('['.repeat(190) + ']'.repeat(190), 5200),
  'nearly 32 MiB of text, with one wide character as an escape': () => plain(`"${longText()}\\u2019"`),
  'the same in a form': () => ({
    path: '/v1/audio/transcriptions',
    headers: { 'content-type': 'multipart/form-data; boundary=b' },
    body: Buffer.from(`${field('model', 'whisper-1')}${field('prompt', `${longText()}’`)}--b--\r\n`),
  }),
};

const WAYS = [
  { way: 'a handler', prefix: '/own', keys: 1 },
  { way: 'a handler', prefix: '/own', keys: 100 },
  { way: 'the proxy', prefix: '', keys: 1 },
  { way: 'the proxy', prefix: '', keys: 100 },
];

async function startServer(provider) {
  const server = startNode(['--max-old-space-size=1024', '--expose-gc', 'test/fixtures/body-server.js', provider]);
  return { server, url: `http://127.0.0.1:${(await server.printed(/port (\d+)/))[1]}` };
}

test.runIf(isSoak)('the proxy keeps no prompt once its stream has begun', { timeout: 120_000 }, async () => {
  const { path, headers, body } = REQUESTS['an image of 20 MB']();
  const begin = (res) =>
    res.setHeader('content-type', 'text/event-stream').write('data: {"choices":[{"delta":{"content":"Hi"}}]}\n\n');
  const provider = await host(http.createServer((req, res) => req.resume().on('end', () => begin(res))));
  const { url } = await startServer(provider);

  for (let index = 0; index < 60; index++) {
    const request = http.request(url + path, { method: 'POST', headers: { ...headers, 'x-tenant': `t${index}` } });
    const [response] = await once(request.on('error', () => {}).end(body), 'response');
    expect(response.on('error', () => {}).statusCode).toBe(200);
  }

  const { liveHeap, peakRss } = await (await fetch(`${url}/memory`)).json();
  expect(liveHeap).toBeLessThan(200 * MIB);
  expect(peakRss).toBeLessThan(800 * MIB);
});

describe.runIf(isSoak).each(WAYS)('under a 1 GiB heap, through $way, from $keys keys', ({ prefix, keys }) => {
  test.each(Object.keys(REQUESTS))(
    'no number of bodies with %s ends the process',
    { timeout: 120_000 },
    async (name) => {
      const { path, headers, body } = REQUESTS[name]();
      let unanswered = 0;
      const provider = await host(http.createServer((req) => req.resume().on('end', () => unanswered++)));
      const { server, url } = await startServer(provider);

      const refusals = [];
      let sent = 0;
      async function send(count) {
        for (let index = 0; index < count; index++) {
          const options = { method: 'POST', headers: { ...headers, 'x-tenant': `tenant-${sent++ % keys}` } };
          const request = http.request(url + prefix + path, options, (res) => refusals.push(res.resume().statusCode));
          request.on('error', () => {}).end(body);
        }
        const hasEnded = () => server.output().includes('FATAL');
        await vi.waitUntil(() => unanswered + refusals.length === sent || hasEnded(), { timeout: 60_000 });
        expect(server.output()).not.toContain('FATAL');
      }
      await send(AT_ONCE);
      // Bodies that arrive together push one another out, so single ones fill what is left.
      const refusedAtOnce = refusals.length;
      while (refusals.length === refusedAtOnce && sent < 2 * AT_ONCE) await send(1);

      const { liveHeap, peakRss } = await (await fetch(`${url}/memory`)).json();
      expect(refusals.filter((status) => status !== 413 && status !== 503)).toEqual([]);
      expect(unanswered > 0).toBe(name !== 'ten million empty objects');
      expect(liveHeap).toBeLessThan(640 * MIB);
      expect(peakRss).toBeLessThan(2048 * MIB);
    },
  );
});
