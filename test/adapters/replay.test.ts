import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { frameworks } from '../support/frameworks.js';
import { serve } from '../support/serve.js';
import { exchanges, NEEDS_TRAFFIC } from '../support/traffic.js';

const CAPACITY = 1e9;

function* inPieces(bytes, size) {
  for (let start = 0; start < bytes.length; start += size) yield bytes.subarray(start, start + size);
}

test.for(frameworks)('$name: recorded exchanges pass unchanged and are charged their usage', async (framework, t) => {
  t.skip(exchanges.length === 0, NEEDS_TRAFFIC);
  function handler({ headers }) {
    const { responseBody, responseHeaders, stream } = exchanges[headers.row];
    const bytes = Buffer.from(responseBody);
    return { headers: responseHeaders, body: stream ? Readable.from(inPieces(bytes, 997)) : bytes };
  }
  const limits = [{ inputTokens: CAPACITY, outputTokens: CAPACITY }];
  const app = await serve(framework, { limits, key: (request) => request.headers.row }, { handler });

  const wrong = [];
  for (const [row, { id, path, request, responseBody, usage }] of exchanges.entries()) {
    const { bytes } = await app.post(request, { path, headers: { row } });
    const [input, output] = (await app.left(String(row))).map((left) => CAPACITY - left);
    const isCharged = usage ? input === usage.input && output === usage.output : input > 0;
    if (!isCharged || !bytes.equals(Buffer.from(responseBody))) wrong.push({ id, usage, input, output });
  }
  expect(wrong).toEqual([]);
});
