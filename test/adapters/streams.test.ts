import http from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import { setTimeout as pause } from 'node:timers/promises';
import v8 from 'node:v8';
import vm from 'node:vm';
import { createUpstream } from 'tokenweir/upstream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { chatChunk, chatRequest, words } from '../support/chat.js';
import { frameworks, policyFrameworks } from '../support/frameworks.js';
import { host, serve } from '../support/serve.js';

const KB = 1000;

v8.setFlagsFromString('--expose-gc');
const gc = vm.runInNewContext('gc');

async function liveBytes() {
  for (let round = 0; round < 2; round++) await pause(5).then(() => gc());
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

/** Writes 500 events in large chunks that end inside an event, and leaves the stream open. */
function writeEvents(stream) {
  const opening = `data: ${JSON.stringify({ type: 'response.created', response: { instructions: words(10_000) } })}\n\n`;
  const events = Array.from({ length: 500 }, (_, index) =>
    chatChunk(` w${index}`).replace('null', `null,"x":"${'x'.repeat(200)}"`),
  );
  stream.write(`${opening}${events.join('')}${chatChunk('THE END')}data: {"choices":[{"index":0,`);
  return stream;
}

/** How much more memory each further open stream takes, at both ends of its connections. */
async function bytesPerStream(app, body) {
  async function open(count) {
    for (let index = 0; index < count; index++) {
      const response = await app.start(body, { headers: { 'content-type': 'application/x-json' } }).head;
      await new Promise((resolve) =>
        response.on('error', () => {}).on('data', (data) => data.includes('END') && resolve()),
      );
    }
    // The harness keeps what each handler was given.
    app.seen.length = 0;
    return liveBytes();
  }
  // The median leaves out what is loaded or freed only once.
  const sizes = [await open(10), await open(15), await open(15), await open(15)];
  return sizes
    .slice(1)
    .map((size, index) => (size - sizes[index]) / 15)
    .sort((a, b) => a - b)[1];
}

// The bounds leave room for the noise of a shared process. `bench/memory.ts` has the exact figures.
describe('an open stream keeps neither its events nor its prompt', () => {
  const headers = { 'content-type': 'text/event-stream' };
  const body = JSON.stringify(chatRequest(words(12_000), { stream: true }));
  async function overheadOn(framework, handler) {
    const figures = [];
    for (const skip of [true, false]) {
      const app = await serve(
        framework,
        { limits: [{ tokens: 1e9 }], skip },
        { parser: 'after', handler: (request) => handler(request, skip) },
      );
      figures.push(await bytesPerStream(app, body));
    }
    return figures[1] - figures[0];
  }

  test.each(policyFrameworks)('on $name', async (framework) => {
    const handler = () => ({ headers, body: writeEvents(new PassThrough()) });
    expect(await overheadOn(framework, handler)).toBeLessThan(45 * KB);
  });

  test('through upstream', async () => {
    const url = await host(http.createServer((_request, response) => writeEvents(response.writeHead(200, headers))));
    const upstream = createUpstream({ targets: [{ name: 'local', baseURL: `${url}/v1`, apiKey: false }] });
    onTestFinished(() => upstream.close());
    async function handler({ lease }, isPlain) {
      const init = { method: 'POST', body: JSON.stringify(chatRequest('hi', { stream: true })) };
      const response = await (isPlain ? fetch : upstream.fetchFor(lease))(`${url}/v1/chat/completions`, init);
      return { headers, body: Readable.fromWeb(response.body).on('error', () => {}) };
    }
    expect(await overheadOn(frameworks[1], handler)).toBeLessThan(70 * KB);
  });
});
