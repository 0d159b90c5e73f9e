import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { chargesOf, startExample, warningsOf } from '../support/processes.js';
import { startRealtimeProvider } from '../support/realtime-provider.js';
import { until } from '../support/serve.js';

const usage = {
  total_tokens: 4900,
  input_tokens: 4000,
  output_tokens: 900,
  input_token_details: {
    text_tokens: 1000,
    audio_tokens: 3000,
    cached_tokens: 2600,
    cached_tokens_details: { text_tokens: 600, audio_tokens: 2000 },
  },
  output_token_details: { text_tokens: 100, audio_tokens: 800 },
};
// Dollars per million tokens: text 4 in and 16 out, audio 32 in and 64 out, and 0.40 for either from the cache.
const TURN_USD = (400 * 4 + 1000 * 32 + 2600 * 0.4 + 100 * 16 + 800 * 64) / 1e6;
const turnCharge = { usd: expect.closeTo(TURN_USD, 9), source: 'reported' };

async function startRelay() {
  const { baseURL, sessions } = await startRealtimeProvider(usage);
  const relay = startExample('realtime', { PROVIDER_BASE_URL: baseURL, PROVIDER_API_KEY: 'sk-test' });
  const [, url] = await relay.printed(/Listening on (\S+)/);

  /** Resolves at the relay's first event. */
  async function dial() {
    const socket = new WebSocket(url);
    onTestFinished(() => socket.terminate());
    const events = [];
    socket.on('message', (data) => events.push(JSON.parse(String(data))));
    const closed = once(socket, 'close').then(([code, reason]) => ({ code, reason: String(reason) }));
    await once(socket, 'message');
    async function speak(audio = Buffer.from('hello')) {
      const before = events.length;
      socket.send(audio);
      await until(() => events.slice(before).some(({ type }) => type === 'response.created'));
    }
    return { socket, events, closed, speak };
  }
  const charges = async (count) => (await until(() => chargesOf(relay).length >= count)) && chargesOf(relay);
  return { relay, sessions, dial, charges };
}

test('the Realtime relay charges each turn at its real price, and closes when the budget has no room for another', async () => {
  const { relay, sessions, dial, charges } = await startRelay();
  const call = await dial();
  for (const turns of [1, 2]) {
    await call.speak();
    sessions[0].finish();
    expect(await charges(turns)).toEqual(Array(turns).fill(turnCharge));
  }

  const closing = { code: 1008, reason: 'insufficient_quota' };
  expect(await call.closed).toEqual(closing);
  expect(call.events.slice(-2)).toMatchObject([
    { type: 'response.done' },
    { type: 'error', error: { code: 'insufficient_quota', message: expect.stringContaining('Budget "daily"') } },
  ]);
  await until(sessions[0].isClosed);
  expect(sessions[0].request).toMatchObject({
    url: '/v1/realtime?model=gpt-realtime',
    headers: { authorization: 'Bearer sk-test' },
  });

  // A new conversation has no input, so what is left still pays for one turn.
  const second = await dial();
  await second.speak();
  sessions[1].finish();
  expect(await second.closed).toEqual(closing);
  expect(await (await dial()).closed).toEqual(closing);
  expect({ sessions: sessions.length, warnings: warningsOf(relay) }).toEqual({ sessions: 2, warnings: [] });
});

test('the Realtime relay charges a turn that is cut short, and nothing for silence', async () => {
  const { relay, sessions, dial, charges } = await startRelay();
  // The budget has room for three holds, so a fourth call shows that they are given back.
  for (let silent = 0; silent < 4; silent++) {
    (await dial()).socket.close();
    await until(sessions[silent].isClosed);
  }

  const hungUp = await dial();
  const raiseCap = Buffer.from('{"type":"session.update","session":{"max_output_tokens":"inf"}}');
  await hungUp.speak(raiseCap);
  hungUp.socket.terminate();
  await until(sessions[4].isClosed);
  expect(await charges(1)).toEqual([turnCharge]);
  expect(sessions[4].received).toEqual([
    { type: 'session.update', session: { type: 'realtime', max_output_tokens: 1000 } },
    { type: 'input_audio_buffer.append', audio: raiseCap.toString('base64') },
    { type: 'response.cancel' },
  ]);

  const dropped = await dial();
  await dropped.speak();
  sessions[5].socket.terminate();
  await dropped.closed;
  const [, estimate] = await charges(2);
  expect(estimate.source).toBe('estimated');
  expect(estimate.usd).toBeGreaterThan(0);
  expect(warningsOf(relay)).toEqual([]);
});
