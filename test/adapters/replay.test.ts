import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { seeded } from '../../bench/support/random.js';
import { frameworks, policyFrameworks } from '../support/frameworks.js';
import { collect, setUp } from '../support/limiter.js';
import { serve } from '../support/serve.js';
import { isSoak } from '../support/soak.js';
import { bytesOf, exchanges, moreExchanges, NEEDS_TRAFFIC } from '../support/traffic.js';
import { setUpUpstream } from '../support/upstream.js';

const CAPACITY = 1e9;
const rows = [...exchanges, ...moreExchanges];
const limits = [{ inputTokens: CAPACITY, outputTokens: CAPACITY }];

const rowsOfKind = ({ api, stream }) => rows.filter((row) => row.api === api && row.stream === stream);

/**
 * Every sixth recording of each API, whole and streamed, with its index. A soak takes them all. The last test reads
 * every one, and so do the proxy's tests, over HTTP.
 */
const sample = [...rows.entries()].filter(([, row]) => isSoak || rowsOfKind(row).indexOf(row) % 6 === 0);

/** The reply, cut at random offsets if it is a stream. */
function* piecesOf(row, random) {
  const bytes = bytesOf(row);
  for (let start = 0, end = 0; start < bytes.length; start = end) {
    end = row.stream ? start + 1 + Math.floor(random() ** 3 * 4000) : bytes.length;
    yield bytes.subarray(start, end);
  }
}

const isCharged = (usage, [input, output]) => (usage ? input === usage.input && output === usage.output : input > 0);

test.for(policyFrameworks)('$name: recordings pass unchanged and are charged their usage', async (framework, t) => {
  t.skip(rows.length === 0, NEEDS_TRAFFIC);
  const random = seeded(frameworks.indexOf(framework));
  function handler({ headers }) {
    const row = rows[headers.row];
    return { headers: row.responseHeaders, body: row.stream ? Readable.from(piecesOf(row, random)) : bytesOf(row) };
  }
  const app = await serve(framework, { limits, key: (request) => request.headers.row }, { handler });

  const wrong = [];
  for (const [index, row] of sample) {
    const { bytes } = await app.post(row.request, { path: row.path, headers: { row: index } });
    const charged = (await app.left(String(index))).map((left) => CAPACITY - left);
    if (!isCharged(row.usage, charged) || !bytes.equals(bytesOf(row)))
      wrong.push([row.id, row.api, row.usage, charged]);
  }
  expect(wrong).toEqual([]);
});

test('upstream charges recorded exchanges their usage, and the cost that a provider states', async (t) => {
  t.skip(rows.length === 0, NEEDS_TRAFFIC);
  const random = seeded(9);
  let row;
  const fetch = async () =>
    new Response(Readable.toWeb(Readable.from(piecesOf(row, random))), { headers: row.responseHeaders });
  const { upstream, clock } = setUpUpstream([{ own: { baseURL: 'http://127.0.0.1' } }], { fetch });
  const { limiter } = setUp(limits);
  const settled = collect(limiter, 'settle');
  collect(limiter, 'warning');

  const wrong = [];
  for (row of rows) {
    // The recorded headers say that quota is running out.
    await clock.advance('1d');
    await limiter.run({ key: row.id, maxOutputTokens: 0 }, async (lease) => {
      const init = { method: 'POST', body: JSON.stringify(row.request) };
      await (await upstream.fetchFor(lease)(`http://127.0.0.1${row.path}`, init)).arrayBuffer();
    });
    const { usage, usd } = settled.at(-1);
    const { input, output, cacheRead, cacheWrite } = row.usage ?? {};
    const hasCache =
      !row.usage ||
      (usage.cacheReadTokens === cacheRead && usage.cacheWriteTokens === Math.min(cacheWrite, input - cacheRead));
    if (!hasCache || !isCharged(row.usage, [usage.inputTokens, usage.outputTokens]))
      wrong.push([row.id, row.api, input, output, usage]);

    const figure = (name) =>
      Number([...(row.responseBody ?? '').matchAll(new RegExp(`"${name}": ?([\\d.e-]+)`, 'g'))].at(-1)?.[1]);
    const stated = figure('cost') + (/"is_byok": ?true/.test(row.responseBody) ? figure('upstream_inference_cost') : 0);
    if (Math.abs(usd - stated) > 1e-11) wrong.push([row.id, usd, stated]);
  }
  expect(wrong).toEqual([]);
});
