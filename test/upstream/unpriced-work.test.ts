import { expect, test } from 'vitest';
import { instrumented, NOTHING, openLease, post } from '../support/instrument.js';
import { collect } from '../support/limiter.js';
import { startProvider } from '../support/upstream.js';

const VERTEX = '/v1/projects/p/locations/us-central1';
const WORK = [
  ['/v1/batches', { input_file_id: 'file-1', endpoint: '/v1/responses', completion_window: '24h' }],
  ['/v1/batch/jobs', { input_files: ['a'], endpoint: '/v1/chat/completions', model: 'mistral-small-latest' }],
  ['/v1beta/models/gemini-2.5-flash:batchGenerateContent', { batch: { inputConfig: { fileName: 'files/a' } } }],
  [`${VERTEX}/batchPredictionJobs`, { model: 'publishers/google/models/gemini-2.5-flash' }],
  ['/v1/fine_tuning/jobs', { model: 'gpt-4.1', training_file: 'file-1' }],
  [`${VERTEX}/tuningJobs`, { baseModel: 'gemini-2.5-flash' }],
  ['/v1beta/cachedContents', { model: 'models/gemini-2.5-flash', contents: [{ parts: [{ text: 'Hi' }] }] }],
  ['/v1/conversations', { model: 'mistral-small-latest', inputs: 'Hi' }],
  ['/v1/conversations/conv_1', { inputs: 'Hi' }],
  ['/v1/agents/completions', { agent_id: 'ag_1', messages: [{ role: 'user', content: 'Hi' }] }],
];

/** A lease on a budget of $1, of which `usd` has been spent. */
async function setUp(usd) {
  instrumented();
  const bodies = [];
  const { url } = await startProvider(({ body }) => bodies.push(body) && [200, { id: 'job_1' }]);
  const { limiter, lease, run, charged } = await openLease();
  if (usd > 0) lease.add({ model: 'gpt-5', inputTokens: 1, outputTokens: 1, usd });
  const warnings = collect(limiter, 'warning');
  return { bodies, warnings, charged, send: (path, body) => run(() => post(url + path, body)) };
}

test.each(WORK)('%s goes out uncharged, with one warning', async (path, body) => {
  const { send, bodies, warnings, charged } = await setUp(0);
  await send(path, body);
  expect(await (await send(path, body)).json()).toEqual({ id: 'job_1' });
  expect({ bodies, codes: warnings.map(({ code }) => code), charged: await charged() }).toEqual({
    bodies: [body, body],
    codes: ['unpriced_work'],
    charged: NOTHING,
  });
});

test.each(WORK)('%s is refused on a budget that is spent but for a trifle', async (path, body) => {
  const { send, bodies, warnings } = await setUp(0.9998);
  const { status } = await send(path, body);
  expect({ status, bodies, warnings }).toEqual({ status: 402, bodies: [], warnings: [] });
});

test.each([
  ['/v1/batches/batch_1/cancel', {}],
  ['/v1/fine_tuning/jobs/job_1/cancel', {}],
  ['/v1/conversations', { items: [] }],
  ['/v2/batches', { shipments: [] }],
])("%s is free or another API's, and passes a spent budget", async (path, body) => {
  const { send, warnings } = await setUp(1);
  const { status } = await send(path, body);
  expect({ status, warnings }).toEqual({ status: 200, warnings: [] });
});
