import { setTimeout as pause } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { gateways, startGateway } from '../support/gateway.js';
import { exchanges, moreExchanges, NEEDS_TRAFFIC } from '../support/traffic.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const [express] = gateways;
const limits = [{ tokens: 1e9 }];
const VERTEX = '/v1/projects/acme-prod/locations/global';
const GEMINI = '/v1beta/models/gemini-2.5-flash:generateContent';
const CONVERSE = '/model/amazon.nova-pro-v1:0/converse';
const CHAT = '/v1/chat/completions';
const event = (data) => `data: ${JSON.stringify(data)}\n\n`;

async function start(script, { base = '/v1', gateway = express, ...settings } = {}) {
  const provider = await startProvider(script);
  const app = await startGateway(gateway, [provider], {
    limits,
    target: { baseURL: provider.url + base },
    ...settings,
  });
  const post = (path, body, tenant = 'a') => app.post(body, { path, headers: { tenant } });
  return { ...app, provider, post, send: app.post };
}

describe("the operator's storage", () => {
  const gemini = (part) => ({ contents: [{ role: 'user', parts: [part] }] });
  const file = (fileUri) => gemini({ fileData: { fileUri } });
  const converse = (block) => ({ messages: [{ role: 'user', content: [block] }] });
  const image = (uri) => ({ image: { format: 'png', source: { s3Location: { uri } } } });
  const chat = (part) => chatRequest([part]);

  async function outcomeOf(path, body, settings = {}) {
    const app = await start(() => [200, chatReply(1, 1)], settings);
    return { status: (await app.post(path, body)).status, sent: app.provider.calls.length };
  }
  const REFUSED = { status: 403, sent: 0 };
  const SERVED = { status: 200, sent: 1 };

  test.each([
    [GEMINI, file('gs://private/a.pdf')],
    [GEMINI, gemini({ file_data: { file_uri: ' GS://private/a.pdf' } })],
    [GEMINI, gemini({ functionResponse: { name: 'f', parts: [{ fileData: { fileUri: 'gs://private/a' } }] } })],
    [GEMINI, { ...gemini({ text: 'hi' }), systemInstruction: { parts: { fileData: { fileUri: 'gs://private/a' } } } }],
    [GEMINI, file('https://storage.googleapis.com/private/a.pdf')],
    [GEMINI, file('https://private.storage.googleapis.com/a.pdf')],
    [GEMINI, file('https://STORAGE.cloud.google.com/private/a.pdf')],
    [GEMINI, file('https://www.googleapis.com/download/storage/v1/b/private/o/a.pdf')],
    [GEMINI, '{"contents":[{"parts":[{"fileData":{"file\\u0055ri":"\\u0067s:\\/\\/private\\/a"}}]}]}'],
    [GEMINI, '{"contents":[{"parts":[{"fileData":{"fileUri":"gs://private/a"}}]}],"contents":[]}'],
    ['/v1beta/models/gemini-2.5-flash:countTokens', file('gs://private/a')],
    ['/v1/models/imagen-4:predict', { instances: [{ prompt: 'A cat' }], parameters: { storageUri: 'gs://private/' } }],
    ['/v1/models/multimodalembedding:predict', { instances: [{ image: { gcsUri: 'gs://private/a' } }] }],
    ['/v1beta/interactions', { model: 'gemini-2.5-flash', input: [{ type: 'image', uri: 'gs://private/a' }] }],
    [CHAT, chat({ type: 'image_url', image_url: { url: 'gs://private/a' } })],
    [CHAT, chat({ type: 'image_url', image_url: 's3://private/a' })],
    [CHAT, chat({ type: 'input_audio', input_audio: { data: 'gs://private/a' } })],
    [CONVERSE, converse(image('s3://private/a'))],
    [CONVERSE, converse(image('https://private.s3.amazonaws.com/a'))],
    [CONVERSE, converse({ toolResult: { toolUseId: '1', content: [image('s3://private/a')] } })],
    ['/v1/messages', chatRequest([{ type: 'document', source: { type: 'url', url: 'gs://private/a' } }])],
    ['/v1/responses', { model: 'gpt-4.1', prompt: { variables: { a: { file_url: 'gs://private/a' } } } }],
    ['/v1beta/interactions', { model: 'gemini-2.5-flash', environment: { sources: [{ source: 'gs://private' }] } }],
  ])('is not reached through %s by %j', async (path, body) => {
    expect(await outcomeOf(path, body)).toEqual(REFUSED);
  });

  test.each(gateways)('is not reached on $name', async (gateway) => {
    expect(await outcomeOf(GEMINI, file('gs://private/a'), { gateway })).toEqual(REFUSED);
  });

  test('is not reached by a form, or by JSON that only a lenient parser reads', async () => {
    const app = await start(undefined, { proxy: { endpoints: ['POST /cachedContents'] } });
    const form = new FormData();
    form.set('model', 'whisper-1');
    form.append('file_url', 'gs://private/a');
    form.append('file_url', 'https://example.com/a');
    const lenient = "{contents:[{parts:[{fileData:{fileUri:'gs://private/a'}}]}]}";
    expect({
      form: (await fetch(`${app.url}/v1/audio/transcriptions`, { method: 'POST', body: form })).status,
      count: (await app.post('/v1beta/models/gemini-2.5-flash:countTokens', lenient)).status,
      cache: (await app.post('/v1beta/cachedContents', lenient)).status,
      sent: app.provider.calls.length,
    }).toEqual({ form: 403, count: 400, cache: 400, sent: 0 });
  });

  test.each([
    ['colons', file(`${':'.repeat(500_000)}/a`)],
    ['a host', file(`https://${'storage.'.repeat(60_000)}com/a`)],
  ])('a long address of %s is checked quickly', async (_name, body) => {
    expect(await outcomeOf(GEMINI, body)).toEqual(SERVED);
  });

  test('a web address of storage is refused only where Google may read it', async () => {
    const body = chat({ type: 'image_url', image_url: { url: 'https://storage.googleapis.com/bucket/a.png' } });
    expect({
      vertex: await outcomeOf(CHAT, body, { base: `${VERTEX}/endpoints/openapi` }),
      other: await outcomeOf(CHAT, body),
    }).toEqual({ vertex: REFUSED, other: SERVED });
  });

  test.each([
    [GEMINI, gemini({ text: 'gs://private/a' })],
    [GEMINI, gemini({ text: 'Explain {"fileUri":"gs://private/a"} \\' })],
    [GEMINI, gemini({ functionCall: { name: 'ls', args: { uri: 'gs://private/a' } } })],
    [GEMINI, gemini({ function_response: { name: 'ls', response: { files: ['gs://private/a'] } } })],
    [GEMINI, file('https://example.com/storage.googleapis.com/a.pdf')],
    [CHAT, chatRequest('s3://private/a is slow. Why?')],
    [CHAT, chatRequest('hi', { tools: [{ function: { parameters: { properties: { a: { default: 's3://b' } } } } }] })],
    ['/v1/messages', chatRequest([{ type: 'tool_use', id: 't', name: 'ls', input: { url: 's3://private' } }])],
    ['/v1/responses', { model: 'gpt-4.1', input: [{ type: 'function_call_output', output: 'gs://private/a' }] }],
    ['/v1/embeddings', { model: 'text-embedding-3-small', input: ['gs://private/a'] }],
    [CONVERSE, converse({ toolResult: { toolUseId: '1', content: [{ json: { uri: 's3://private/a' } }] } })],
    ['/v1/messages', chatRequest([{ type: 'search_result', source: 's3://private/a', title: 'A', content: [] }])],
    ['/v1/messages', chatRequest([{ type: 'text', text: 'A', citations: [{ source: 's3://private/a' }] }])],
    [CONVERSE, converse({ searchResult: { source: 's3://private/a', title: 'A', content: [] } })],
    ['/v2/chat', chatRequest([{ type: 'document', document: { data: { url: 's3://private/a' } } }])],
    ['/v1/responses', { model: 'gpt-4.1', input: [{ type: 'mcp_call', error: 's3://private/a was not found' }] }],
    ['/v1/responses', { model: 'gpt-4.1', prompt: { id: 'pmpt_1', variables: { folder: 's3://private' } } }],
  ])('a mention through %s in %j is served', async (path, body) => {
    expect(await outcomeOf(path, body)).toEqual(SERVED);
  });

  test.each([
    ['gs://bucket/a.pdf', SERVED],
    ['GS://Bucket/a..b.pdf', SERVED],
    ['https://storage.googleapis.com/bucket/a.pdf', SERVED],
    ['s3://shared/Public/a.pdf', SERVED],
    ['gs://bucket-other/a.pdf', REFUSED],
    ['gs://bucket@private/a.pdf', REFUSED],
    ['s3://bucket/a.pdf', REFUSED],
    ['s3://shared/public/a.pdf', REFUSED],
    ['s3://shared/Public-not/a.pdf', REFUSED],
    ['s3://shared/Public/../a.pdf', REFUSED],
    ['gs://bucket/%2E%2e%2Fprivate/a.pdf', REFUSED],
    ['https://storage.googleapis.com/private/../bucket/a.pdf', REFUSED],
    ['https://private.storage.googleapis.com/bucket/a.pdf', REFUSED],
    ['https://firebasestorage.googleapis.com/v0/b/bucket/o/photos%2Fa.png?alt=media&token=1', SERVED],
    ['https://firebasestorage.googleapis.com/v0/b/private/o/bucket%2Fa.png?alt=media', REFUSED],
  ])('`files` answers %s with %j', async (address, outcome) => {
    const proxy = { files: ['gs://bucket', 's3://shared/Public/'] };
    expect(await outcomeOf(GEMINI, file(address), { proxy })).toEqual(outcome);
  });

  test.each(['gs://', 'bucket', 'https://example.com/', 'gs://bucket/*', 'gs://bucket/../a', 1])(
    '`files` may not have %j',
    (prefix) => {
      const { upstream } = setUpUpstream([{ url: 'http://127.0.0.1' }]);
      expect(() => upstream.proxy({ files: [prefix] })).toThrow(/each of files must be a bucket or a folder/);
    },
  );

  test('of the recorded requests, just those that name a bucket are refused', async (t) => {
    const rows = [...exchanges, ...moreExchanges].filter(({ request }) => /:\/\//.test(JSON.stringify(request)));
    t.skip(rows.length === 0, NEEDS_TRAFFIC);
    const app = await start(() => [200, chatReply(1, 1)]);
    const refused = [];
    for (const { id, path, request } of rows) if ((await app.post(path, request)).status === 403) refused.push(id);
    const naming = rows.filter(({ request }) =>
      /"(gs:|s3:|https:\/\/storage\.googleapis)/.test(JSON.stringify(request)),
    );
    expect(refused).toEqual(naming.map(({ id }) => id));
  });
});

describe("another caller's stored state", () => {
  const usage = { input_tokens: 1, output_tokens: 1 };
  const question = { model: 'gpt-4.1', input: 'hi' };
  const response = { id: 'resp_1', output: [{ id: 'msg_1' }, { id: 'ci_1', container_id: 'cntr_1' }], usage };
  const written = { content: { content: [{ type: 'code_execution_output', file_id: 'file_01' }] } };
  const message = { id: 'msg_2', container: { id: 'container_1' }, content: [written], usage };
  const RESPONSES = '/v1/responses';
  const proxy = { endpoints: ['GET /responses/*', 'POST /files', 'POST /cachedContents', 'GET /cachedContents/*'] };
  const cache = { name: 'projects/1/locations/global/cachedContents/77' };
  const asking = (part) => ({ ...question, input: [{ role: 'user', content: [part] }] });

  test.each([
    [RESPONSES, response, RESPONSES, { ...question, previous_response_id: 'resp_1' }],
    [RESPONSES, [event({ type: 'response.created', response: { id: 'resp_1' } })], `${RESPONSES}/resp_1`, null],
    [
      RESPONSES,
      [event({ type: 'response.completed', response })],
      RESPONSES,
      { ...question, input: [{ id: 'msg_1' }] },
    ],
    [RESPONSES, response, `${RESPONSES}/input_tokens`, { ...question, previous_response_id: 'resp_1' }],
    [RESPONSES, response, RESPONSES, '{"model":"gpt-4.1","previous_response_id":"\\u0072esp_1"}'],
    [RESPONSES, response, RESPONSES, { ...question, tools: [{ type: 'code_interpreter', container: 'cntr_1' }] }],
    [RESPONSES, { id: '5f0c-11', usage }, RESPONSES, { ...question, previous_response_id: '5f0c-11' }],
    ['/v1/messages', message, '/v1/messages', chatRequest('hi', { container: 'container_1' })],
    ['/v1/messages', message, '/v1/messages', chatRequest([{ type: 'container_upload', file_id: 'file_01' }])],
    ['/v1beta/interactions', { id: 'v1_A' }, '/v1beta/interactions', { ...question, previousInteractionId: 'v1_A' }],
    ['/v1/files', { id: 'file-1' }, RESPONSES, asking({ type: 'input_file', file_id: 'file-1' })],
    ['/v1/files', { id: 'file-1' }, RESPONSES, { ...question, tools: [{ container: { file_ids: ['x', 'file-1'] } }] }],
    ['/v1beta/cachedContents', cache, GEMINI, { contents: [], cached_content: 'cachedContents/77' }],
    ['/v1beta/cachedContents', cache, '/v1beta/cachedContents/77', null],
  ])('made at %s as %j is not found at %s by %j', async (madeAt, made, path, body) => {
    const app = await start(({ number }) => [200, number === 0 ? made : { usage }], { proxy });
    await app.post(madeAt, { ...question, messages: [], stream: Array.isArray(made) });
    const statusFor = async (tenant) =>
      (await app.send(body, { path, method: body ? 'POST' : 'GET', headers: { tenant } })).status;
    expect({ other: await statusFor('b'), owner: await statusFor('a'), sent: app.provider.calls.length }).toEqual({
      other: 404,
      owner: 200,
      sent: 2,
    });
  });

  test("what a reply only repeats or cites stays everyone's, and an id in a prompt is only text", async () => {
    const cited = { id: 'fs_1', results: [{ file_id: 'file-shared' }] };
    const app = await start(({ body, number }) => [200, { ...body, id: `resp_${number}`, output: [cited], usage }]);
    const body = {
      ...asking({ type: 'input_file', file_id: 'file-shared' }),
      instructions: 'resp_0',
      previous_response_id: 'resp_operators',
      tools: [{ type: 'file_search', vector_store_ids: ['vs_shared'] }],
    };
    await app.post(RESPONSES, body);
    expect((await app.post(RESPONSES, body, 'b')).status).toBe(200);
  });

  test("an id that a server gives to two callers is both's", async () => {
    const app = await start(() => [200, response]);
    for (const tenant of 'ab') await app.post(RESPONSES, question, tenant);
    const statusFor = async (tenant) =>
      (await app.post(RESPONSES, { ...question, previous_response_id: 'resp_1' }, tenant)).status;
    expect({ a: await statusFor('a'), b: await statusFor('b'), c: await statusFor('c') }).toEqual({
      a: 200,
      b: 200,
      c: 404,
    });
  });
});

test.each(gateways)("Bedrock's guardrail headers are sent on, on $name", async (gateway) => {
  const app = await start(() => [200, {}], { gateway });
  const headers = {
    'x-amzn-bedrock-guardrailidentifier': 'gr1',
    'x-amzn-bedrock-guardrailversion': '2',
    'x-amzn-bedrock-trace': 'ENABLED',
  };
  await app.send(chatRequest(), { path: '/model/amazon.nova-pro-v1:0/invoke', headers });
  expect(app.provider.calls[0].headers).toMatchObject(headers);
});

describe("a provider's error", () => {
  test("Groq's 413 says that the request is too large, and nothing of the quota", async () => {
    const message =
      'Request too large for model `llama` in organization `org_01abc` service tier `on_demand` on tokens per minute (TPM): Limit 6000, Requested 10338';
    const app = await start(() => [413, { error: { message, type: 'tokens', code: 'rate_limit_exceeded' } }]);
    const reply = await app.post(CHAT, chatRequest());
    expect({ status: reply.status, code: reply.json().error.code }).toEqual({ status: 413, code: 'request_too_large' });
    expect(String(reply.bytes)).not.toMatch(/org_|on_demand|6000/);
  });

  test.each([
    [
      'Publisher Model `projects/123456/locations/global/publishers/google/models/x` not found.',
      'Publisher Model `projects/[hidden]/locations/global/publishers/google/models/x` not found.',
    ],
    ['acme-prod is not allowed to use this model.', '[hidden] is not allowed to use this model.'],
    ['Your organization org-AbCdEfGh must be verified.', 'Your organization [hidden] must be verified.'],
    ["Project 'Acme search' has no such model.", "Project '[hidden]' has no such model."],
    ['Your team 0b1c2d3e-aaaa-bbbb does not have access.', 'Your team [hidden] does not have access.'],
    [
      'arn:aws:bedrock:us-east-1:123456789012:guardrail/g is off',
      'arn:aws:bedrock:us-east-1:[hidden]:guardrail/g is off',
    ],
    ['arn:aws:sts::123456789012:assumed-role/acme/x cannot', 'arn:aws:sts:[hidden] cannot'],
    ['service-1@gcp-sa.iam.gserviceaccount.com cannot read it', '[hidden] cannot read it'],
    ['No deployment at acme.openai.azure.com', 'No deployment at [hidden].openai.azure.com'],
    [
      "Unknown parameter: 'org_id'. prompt is too long: 250000 tokens",
      "Unknown parameter: 'org_id'. prompt is too long: 250000 tokens",
    ],
  ])('%s keeps its cause and its shape', async (message, shown) => {
    const details = [{ metadata: { consumer: 'acme' } }];
    const app = await start(() => [404, { error: { message, status: 'NOT_FOUND', details }, user_id: 'user_1' }], {
      base: VERTEX,
    });
    const reply = await app.post(GEMINI, { contents: [] });
    expect({ status: reply.status, body: reply.json() }).toEqual({
      status: 404,
      body: { error: { message: shown, status: 'NOT_FOUND', details: [{ metadata: {} }] } },
    });
  });

  test("in the middle of a stream loses the account, while the model's own words stay", async () => {
    const eventsFor = (account) => [
      event({ type: 'response.output_text.delta', delta: 'é org-AbCdEfGh' }),
      event({ type: 'error', message: `Limit reached in organization ${account}` }),
      event({ type: 'response.failed', response: { instructions: 'org-AbCdEfGh', error: { message: account } } }),
    ];
    const app = await start(async (_call, res) => {
      const bytes = Buffer.from(eventsFor('org-AbCdEfGh').join(''));
      res.writeHead(200, { 'content-type': 'text/event-stream' });
      for (let at = 0; at < bytes.length; at += 17) await pause(1, res.write(bytes.subarray(at, at + 17)));
      return res.end();
    });
    const reply = await app.post('/v1/responses', { model: 'gpt-4.1', input: 'hi', stream: true });
    expect(String(reply.bytes)).toBe(eventsFor('[hidden]').join(''));
  });
});

test('of two listed endpoints that end alike, a call goes to the one that it names', async () => {
  const app = await start(() => [200, {}], { proxy: { endpoints: ['GET /files', 'GET /vector_stores/*/files'] } });
  const paths = ['/v1/vector_stores/vs_1/files', '/v1/files'];
  for (const path of paths) await app.send(null, { path, method: 'GET' });
  expect(app.provider.calls.map(({ url }) => url)).toEqual(paths);
});
