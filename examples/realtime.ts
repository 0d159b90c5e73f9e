// Relays a voice chat to OpenAI's Realtime API, and charges it turn by turn. It needs PROVIDER_API_KEY.
// The browser sends audio as binary messages once it has had `session.created`, and gets OpenAI's events.
import { on } from 'node:events';
import type { RealtimeClientEvent, RealtimeServerEvent } from 'openai/resources/realtime/realtime';
import { createLimiter, LimitError, memoryStore } from 'tokenweir';
import { WebSocket, WebSocketServer } from 'ws';

const { PROVIDER_BASE_URL = 'https://api.openai.com/v1', PROVIDER_API_KEY, PORT = '3000' } = process.env;
if (!PROVIDER_API_KEY) throw new Error('Set PROVIDER_API_KEY.');

const model = 'gpt-realtime';
const maxOutputTokens = 1000;

// OpenAI starts each turn by itself, so a turn cannot wait for room.
const limiter = createLimiter({ store: memoryStore(), limits: [{ name: 'daily', usd: 0.25, per: 'day' }], maxWait: 0 });
limiter.on('charge', ({ usd, source }) => console.log(`Charged $${usd} (${source})`));

async function relay(browser: WebSocket, key: string): Promise<void> {
  // Each turn has a lease, which is taken before the user speaks.
  let turn = await limiter.acquire({ key, model, maxOutputTokens });
  let isAnswering = false;

  const headers = { authorization: `Bearer ${PROVIDER_API_KEY}` };
  const openai = new WebSocket(`${PROVIDER_BASE_URL}/realtime?model=${model}`, { headers });
  const send = (event: RealtimeClientEvent) => openai.send(JSON.stringify(event));
  openai.on('open', () => {
    send({ type: 'session.update', session: { type: 'realtime', max_output_tokens: maxOutputTokens } });
    // Only audio is passed on. With events of its own, a browser could raise the cap or run many turns at once.
    browser.on('message', (audio: Buffer) => {
      send({ type: 'input_audio_buffer.append', audio: audio.toString('base64') });
    });
    // A cancelled turn still ends with `response.done`, so hanging up does not make it free.
    browser.on('close', () => send({ type: 'response.cancel' }));
  });

  try {
    for await (const [data] of on(openai, 'message', { close: ['close'] })) {
      const event: RealtimeServerEvent = JSON.parse(data);
      browser.send(data, { binary: false });
      if (event.type === 'response.created') isAnswering = true;
      if (event.type === 'response.done') {
        const { usage } = event.response;
        turn.settle(usage);
        isAnswering = false;
        // The conversation so far is the input of the next turn.
        turn = await limiter.acquire({ key, model, inputTokens: usage?.total_tokens, maxOutputTokens });
      }
      if (browser.readyState !== WebSocket.OPEN && !isAnswering) break;
    }
  } finally {
    // A turn that was cut off is charged an estimate, and one that never began is free.
    if (isAnswering) turn.settle();
    else turn.cancel();
    openai.on('error', console.error).close();
  }
}

const server = new WebSocketServer({ host: '127.0.0.1', port: Number(PORT), maxPayload: 1 << 20 }, () => {
  console.log(`Listening on ws://127.0.0.1:${(server.address() as { port: number }).port}`);
});

server.on('connection', async (browser, request) => {
  browser.on('error', console.error);
  try {
    // The budget is for each address. Give your signed-in user's id to have one for each user.
    await relay(browser, request.socket.remoteAddress ?? '');
    browser.close(1000);
  } catch (error) {
    if (error instanceof LimitError) {
      browser.send(JSON.stringify({ type: 'error', error }));
      browser.close(1008, error.code);
    } else {
      console.error(error);
      browser.close(1011);
    }
  }
});
