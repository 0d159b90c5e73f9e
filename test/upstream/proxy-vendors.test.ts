import OpenAI, { AzureOpenAI, toFile } from 'openai';
import { describe, expect, test } from 'vitest';
import { chatRequest } from '../support/chat.js';
import { gateways, startGateway } from '../support/gateway.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

const [express] = gateways;
const limits = [{ tokens: 1e9 }];

describe("a vendor's own headers", () => {
  const codex = {
    'session-id': 's',
    originator: 'codex_exec',
    'x-client-request-id': 'r',
    'x-codex-turn-state': 't',
    'x-openai-internal-codex-responses-lite': 'true',
  };
  const claude = { 'x-app': 'cli', 'x-claude-code-session-id': 's' };
  const gemini = { 'x-goog-api-client': 'genai' };
  const never = {
    'x-codex-api-key': 'k',
    'x-codex-account-id': 'a',
    'x-claude-code-oauth-token': 't',
    'anthropic-workspace-id': 'w',
    'chatgpt-account-id': 'a',
    'x-goog-user-project': 'p',
  };
  const headers = { ...codex, ...claude, ...gemini, ...never };
  const sentOf = (call) => Object.keys(headers).filter((name) => call.headers[name] === headers[name]);

  test.each([
    ['/v1/responses', { model: 'gpt-4.1', input: 'hi' }, codex],
    ['/v1/messages', chatRequest(), claude],
    ['/v1beta/models/gemini-2.5-flash:generateContent', { contents: [] }, gemini],
  ])('go with %s, and no others do', async (path, body, own) => {
    const provider = await startProvider();
    await (await startGateway(express, [provider], { limits })).post(body, { path, headers });
    expect(sentOf(provider.calls[0])).toEqual(Object.keys(own));
  });

  test('go with a call that fails over', async () => {
    const providers = [await startProvider(() => [503, {}]), await startProvider()];
    await setUpUpstream(providers).ask({}, { headers });
    expect(sentOf(providers[1].calls[0])).toEqual(Object.keys(codex));
  });

  test("come back, but for those that describe the operator's account", async () => {
    const given = { 'x-codex-turn-state': 't', 'x-codex-primary-used-percent': '9', 'x-codex-plan-type': 'pro' };
    const app = await startGateway(express, [await startProvider(() => [200, undefined, given])], {
      proxy: { headers: ['session-id', 'x-claude-code-session-id'] },
    });
    const reply = await app.post();
    expect(Object.keys(given).filter((name) => name in reply.headers)).toEqual(['x-codex-turn-state']);
  });
});

describe('Azure', () => {
  async function start(base, target = {}) {
    const provider = await startProvider(({ body }) => (body.messages ? undefined : [200, { text: 'Hi', data: [] }]));
    const app = await startGateway(express, [provider], {
      limits,
      target: { baseURL: provider.url + base, ...target },
    });
    const options = { endpoint: app.url, deployment: 'mine', apiVersion: '2024-10-21', apiKey: 'k', maxRetries: 0 };
    return { calls: provider.calls, client: new AzureOpenAI(options) };
  }
  const transcribe = async (client, model) =>
    client.audio.transcriptions.create({ model, file: await toFile(Buffer.alloc(100), 'a.mp3') });

  test("the deployment in a client's path is kept, whatever its body names", async () => {
    const { calls, client } = await start('', { provider: 'azure' });
    for (const model of ['gpt-4.1', '', undefined]) await client.chat.completions.create(chatRequest('hi', { model }));
    await client.images.generate({ prompt: 'A cat' });
    await transcribe(client, 'whisper-1');
    expect(calls.map(({ url }) => url)).toEqual(
      [...Array(3).fill('chat/completions'), 'images/generations', 'audio/transcriptions'].map(
        (path) => `/openai/deployments/mine/${path}?api-version=2024-10-21`,
      ),
    );
  });

  test('a host with no deployments in its paths gets it as the model, and no form that names another', async () => {
    const { calls, client } = await start('/openai/v1', { provider: 'azure' });
    await client.chat.completions.create(chatRequest());
    await client.images.generate({ model: 'dall-e-3', prompt: 'A cat' });
    await expect(transcribe(client, 'whisper-1')).rejects.toMatchObject({ code: 'no_target' });
    expect(calls.map(({ body }) => body.model)).toEqual(['mine', 'mine']);
    expect(await transcribe(client, 'mine')).toMatchObject({ text: 'Hi' });
  });

  test.each([
    ['a function', async () => 'token', { authorization: 'Bearer token' }],
    ['an Entra token', 'eyJhbGci', { authorization: 'Bearer eyJhbGci' }],
    ['a key', 'key-a', { 'x-api-key': 'key-a' }],
  ])('Claude on Foundry gets %s as its SDK sends it', async (_name, apiKey, expected) => {
    const provider = await startProvider();
    const baseURL = `${provider.url}/anthropic`;
    const { upstream } = setUpUpstream([provider], { target: { baseURL, apiKey, provider: 'azure' } });
    const init = { method: 'POST', headers: { 'x-api-key': 'unused' }, body: JSON.stringify(chatRequest()) };
    await upstream.fetch(`${baseURL}/v1/messages`, init);
    const sent = Object.entries(provider.calls[0].headers).filter(([name]) => /authorization|api-key/.test(name));
    expect(Object.fromEntries(sent)).toEqual(expected);
  });
});

describe.each(gateways)('a background response, on $name', (gateway) => {
  const usage = { input_tokens: 1000, output_tokens: 1000 };

  test.each([
    ['retrieve', 'completed'],
    ['cancel', 'cancelled'],
  ])("is its owner's to %s, and costs its real usage", async (action, status) => {
    const id = `resp_${crypto.randomUUID()}`;
    const stored = { id, object: 'response', model: 'gpt-4.1', output: [] };
    const other = { ...(await startProvider()), own: { models: ['other'] } };
    const provider = await startProvider(({ number }) => [
      200,
      number < 2 ? { ...stored, status: 'queued', usage: null } : { ...stored, status, usage },
    ]);
    const app = await startGateway(gateway, [other, provider], { limits: [{ usd: 0.1, per: 'month' }] });
    const responsesOf = (tenant) =>
      new OpenAI({ baseURL: `${app.url}/v1`, apiKey: 'k', defaultHeaders: { tenant }, maxRetries: 0 }).responses;
    const statusOf = (call) => call.catch((error) => error).then((result) => result.status);

    await responsesOf('a').create({ model: 'gpt-4.1', input: 'hi', background: true });
    expect({
      anothers: await statusOf(responsesOf('b')[action](id)),
      unknown: await statusOf(responsesOf('a')[action]('resp_operators')),
      deleted: await statusOf(responsesOf('a').delete(id)),
      running: await statusOf(responsesOf('a').retrieve(id)),
      ended: await statusOf(responsesOf('a')[action](id)),
      again: await statusOf(responsesOf('a').retrieve(id)),
      left: await app.left(),
    }).toEqual({
      anothers: 404,
      unknown: 404,
      deleted: 404,
      running: 'queued',
      ended: status,
      again: status,
      left: [0.09],
    });
  });
});

test("a batch's results belong to whoever made the batch", async () => {
  const provider = await startProvider(({ url, number }) => {
    const id = url.split('/')[3] ?? 'batch_1';
    return [200, { id, output_file_id: number > 0 ? `file-${id}` : null }];
  });
  const endpoints = ['POST /batches', 'GET /batches/*', 'GET /files/*/content'];
  const app = await startGateway(express, [provider], { limits, proxy: { endpoints } });
  const get = async (path, tenant) => (await app.post(null, { path, method: 'GET', headers: { tenant } })).status;
  await app.post({ input_file_id: 'file-in' }, { path: '/v1/batches' });
  for (const id of ['batch_1', 'batch_operators']) await get(`/v1/batches/${id}`, 'a');
  expect({
    owner: await get('/v1/files/file-batch_1/content', 'a'),
    other: await get('/v1/files/file-batch_1/content', 'b'),
    nobodys: await get('/v1/files/file-batch_operators/content', 'b'),
  }).toEqual({ owner: 200, other: 404, nobodys: 200 });
});
