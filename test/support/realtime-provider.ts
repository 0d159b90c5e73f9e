import http from 'node:http';
import type { RealtimeClientEvent, RealtimeResponse, RealtimeServerEvent } from 'openai/resources/realtime/realtime';
import { WebSocketServer } from 'ws';
import { host } from './serve.js';

/** Stands in for OpenAI's Realtime API. Each piece of audio begins a turn, which lasts until it is finished or cancelled. */
export async function startRealtimeProvider(usage: RealtimeResponse['usage']) {
  const sessions = [];
  const server = http.createServer();
  let turns = 0;

  new WebSocketServer({ server }).on('connection', (socket, request) => {
    const event_id = 'event_1';
    const send = (event: RealtimeServerEvent) => socket.send(JSON.stringify(event));
    const received: RealtimeClientEvent[] = [];
    let id: string | undefined;

    function finish(status: RealtimeResponse['status'] = 'completed') {
      send({ type: 'response.done', event_id, response: { id, object: 'realtime.response', status, usage } });
      id = undefined;
    }

    socket.on('message', (data) => {
      const event: RealtimeClientEvent = JSON.parse(String(data));
      received.push(event);
      if (event.type === 'input_audio_buffer.append') {
        id = `resp_${++turns}`;
        send({ type: 'response.created', event_id, response: { id, status: 'in_progress' } });
      } else if (event.type === 'response.cancel' && id) {
        finish('cancelled');
      } else if (event.type === 'response.cancel') {
        send({ type: 'error', event_id, error: { type: 'invalid_request_error', message: 'No response to cancel.' } });
      }
    });
    send({ type: 'session.created', event_id, session: { type: 'realtime' } });
    sessions.push({ request, received, finish, socket, isClosed: () => socket.readyState === socket.CLOSED });
  });
  return { baseURL: `${await host(server)}/v1`, sessions };
}
