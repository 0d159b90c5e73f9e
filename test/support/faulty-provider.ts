import http from 'node:http';
import { json } from 'node:stream/consumers';
import { chatChunk, chatEnd, chatReply, chatRequest, words } from './chat.js';
import { host, latch } from './serve.js';

/** The tokens that OpenAI adds around one message. */
const OVERHEAD = 7;
const STREAM = { 'content-type': 'text/event-stream' };
const DONE = 'data: [DONE]\n\n';

const reply = (res, status, body, headers = {}) =>
  res.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body));
const refuse = (res, status, wait = '0') => reply(res, status, { error: { message: 'No.' } }, { 'retry-after': wait });
const whole = ({ res, bill, input, output }) => reply(res, 200, chatReply(input, bill(output)));

/**
 * How the provider may answer. It bills the input and the output that it has sent, and nothing for an error.
 * `cue` says what the client waits for before it acts: the call's arrival at the provider, or the stream's first bytes.
 */
export const behaviours = {
  whole: { answer: whole },
  stream: {
    stream: true,
    answer({ res, bill, input, output, body }) {
      const end = body.stream_options?.include_usage ? chatEnd(input, output) : DONE;
      res.writeHead(200, STREAM).write(chatChunk(words(bill(output))));
      res.end(end);
    },
  },
  'whole without usage': {
    answer: ({ res, bill, output }) => reply(res, 200, { ...chatReply(0, 0, words(bill(output))), usage: undefined }),
  },
  'stream without usage': {
    stream: true,
    answer: ({ res, bill, output }) => res.writeHead(200, STREAM).end(chatChunk(words(bill(output))) + DONE),
  },
  'bad request': { answer: ({ res }) => refuse(res, 400) },
  down: { answer: ({ res }) => refuse(res, 500) },
  'down once': { answer: (call) => (call.attempt === 1 ? refuse(call.res, 503) : whole(call)) },
  'busy once': { answer: (call) => (call.attempt === 1 ? refuse(call.res, 429, '1') : whole(call)) },
  'dropped once': { answer: (call) => (call.attempt === 1 ? call.res.destroy() : whole(call)) },
  'cut stream': {
    stream: true,
    cue: 'first bytes',
    answer({ res, bill, output, cued }) {
      res.writeHead(200, STREAM).write(chatChunk(words(bill(output))));
      cued.then(() => res.destroy());
    },
  },
  'left mid-stream': {
    stream: true,
    cue: 'first bytes',
    leaves: true,
    answer({ res, bill, output, cued }) {
      res.writeHead(200, STREAM).write(chatChunk(words(bill(output))));
      cued.then(() => res.end());
    },
  },
  // A reply that nobody saw is charged as a usual one, within its cap. This cap is below every other reply, and is used up.
  'left before the reply': {
    cap: 5,
    cue: 'arrival',
    leaves: true,
    answer({ res, bill, input, body, cued }) {
      const output = bill(body.max_tokens);
      cued.then(() => reply(res, 200, chatReply(input, output)));
    },
  },
};

/** A provider on loopback that keeps its own tally for each tenant, and nothing of a call that has ended. */
export async function startFaultyProvider() {
  const tally = {};
  const expected = new Map();
  const server = http.createServer(async (req, res) => {
    const body = await json(req);
    const call = expected.get(body.user);
    const input = body.messages[0].content.split(' ').length - 1 + OVERHEAD;
    function bill(output) {
      tally[call.tenant] ??= { input: 0, output: 0 };
      tally[call.tenant].input += input;
      tally[call.tenant].output += output;
      return output;
    }
    const output = 10 + (call.id % 89);
    call.answer({ res, body, bill, input, output, attempt: ++call.attempts, cued: call.cued.opened });
    call.arrived.open();
  });
  // A connection that timed out as it was reused would be a fault that nobody planned.
  server.keepAliveTimeout = 0;

  /** Says how to answer a call, and gives its body. Call `forget` when it has ended. */
  function plan(id, tenant, { answer, stream = false, cap = 200 }) {
    const user = String(id);
    const call = { id, tenant, answer, attempts: 0, arrived: latch(), cued: latch() };
    expected.set(user, call);
    const body = chatRequest(words(1 + (id % 97)), { user, stream, max_tokens: cap });
    return { body, arrived: call.arrived.opened, giveCue: call.cued.open, forget: () => expected.delete(user) };
  }
  return { url: await host(server), tally, plan };
}
