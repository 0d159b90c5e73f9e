import { chatUsage, event } from './chat.js';
import { until } from './serve.js';
import { startProvider } from './upstream.js';

export const named = (data) => `event: ${data.type}\n${event(data)}`;

/** A provider that sends nothing until the test tells it to. */
export async function startManualProvider() {
  const provider = await startProvider((call, res) => {
    function write(...events) {
      if (!res.headersSent) res.writeHead(200, { 'content-type': 'text/event-stream' });
      res.write(events.join(''));
    }
    Object.assign(call, {
      write,
      end(...events) {
        write(...events);
        res.end();
      },
      reply: (body, status = 200) =>
        res.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body)),
      cut: () => res.socket.end(),
      /** Resolves once its connection has been closed. */
      stopped: () => until(() => res.closed),
    });
    return res;
  });
  return { ...provider, call: (number = 0) => until(() => provider.calls[number]) };
}

/* The events of three formats. `end` takes the input and the output that were used. */

const chunk = (rest) => event({ id: 'chatcmpl-1', object: 'chat.completion.chunk', ...rest });

export const chatEvents = {
  opening: chunk({ choices: [{ index: 0, delta: { role: 'assistant', content: '', refusal: null } }] }),
  text: (content) => chunk({ choices: [{ index: 0, delta: { content } }] }),
  end: (input, output, cached_tokens = 0) =>
    `${chunk({ choices: [], usage: { ...chatUsage(input, output), prompt_tokens_details: { cached_tokens } } })}data: [DONE]\n\n`,
  overloaded: event({ error: { type: 'server_error', message: 'Overloaded' } }),
};

const response = { id: 'resp_1', object: 'response', status: 'in_progress', error: null, output: [], usage: null };

export const responsesEvents = {
  opening: named({ type: 'response.created', response }) + named({ type: 'response.in_progress', response }),
  text: (delta) => named({ type: 'response.output_text.delta', delta }),
  search: named({ type: 'response.web_search_call.in_progress', item_id: 'ws_1' }),
  end: (input_tokens, output_tokens, searches = 0) =>
    named({
      type: 'response.completed',
      response: {
        ...response,
        status: 'completed',
        output: Array(searches).fill({ type: 'web_search_call' }),
        usage: { input_tokens, output_tokens },
      },
    }),
  overloaded: named({
    type: 'response.failed',
    response: { ...response, status: 'failed', error: { code: 'server_is_overloaded', message: 'Overloaded' } },
  }),
};

export const messagesEvents = {
  openingWith: (input_tokens) =>
    named({
      type: 'message_start',
      message: { id: 'msg_1', type: 'message', content: [], usage: { input_tokens, output_tokens: 1 } },
    }),
  get opening() {
    return this.openingWith(20) + named({ type: 'ping' });
  },
  text: (text) => named({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } }),
  search: named({
    type: 'content_block_start',
    index: 0,
    content_block: { type: 'server_tool_use', id: 'srvtoolu_1', name: 'web_search', input: {} },
  }),
  end: (input_tokens, output_tokens, web_search_requests = 0) =>
    named({ type: 'message_delta', usage: { input_tokens, output_tokens, server_tool_use: { web_search_requests } } }) +
    named({ type: 'message_stop' }),
  overloaded: named({ type: 'error', error: { type: 'overloaded_error', message: 'Overloaded' } }),
};
