import { chatUsage, event } from './chat.js';
import { startProvider } from './upstream.js';

/** Dollars for a million tokens. */
export const prices = {
  'gpt-4.1': { input: 2, output: 8 },
  'claude-sonnet-5': { input: 3, output: 15 },
  'gemini-2.5-flash': { input: 1, output: 4 },
};

const named = (data) => `event: ${data.type}\n${event(data)}`;

/* Each format gives a whole reply and its events. The reply is "Hello", or a call of the tool `look`. */

function chat({ id, model, input, output, usesTool, body }) {
  const call = { index: 0, id: `call_${id}`, type: 'function', function: { name: 'look', arguments: '{}' } };
  const message = { role: 'assistant', ...(usesTool ? { content: null, tool_calls: [call] } : { content: 'Hello' }) };
  const finish_reason = usesTool ? 'tool_calls' : 'stop';
  const usage = chatUsage(input, output);
  const chunk = (rest) => event({ id, model, object: 'chat.completion.chunk', ...rest });
  return [
    { id, model, object: 'chat.completion', choices: [{ index: 0, message, finish_reason }], usage },
    [
      chunk({ choices: [{ index: 0, delta: message }] }),
      chunk({ choices: [{ index: 0, delta: {}, finish_reason }] }),
      body.stream_options?.include_usage ? chunk({ choices: [], usage }) : '',
      'data: [DONE]\n\n',
    ],
  ];
}

function responses({ id, model, input, output, usesTool }) {
  const content = usesTool
    ? { type: 'function_call', call_id: `call_${id}`, name: 'look', arguments: '{}' }
    : { type: 'message', role: 'assistant', content: [{ type: 'output_text', text: 'Hello', annotations: [] }] };
  const item = { id: `item_${id}`, status: 'completed', ...content };
  const begun = { id, model, object: 'response', created_at: 1, status: 'in_progress', output: [] };
  const usage = { input_tokens: input, output_tokens: output, total_tokens: input + output };
  const response = { ...begun, status: 'completed', output: [item], usage };
  const delta = { type: 'response.output_text.delta', item_id: item.id, output_index: 0, delta: 'Hello' };
  const events = [
    { type: 'response.created', response: begun },
    { type: 'response.output_item.added', output_index: 0, item },
    ...(usesTool ? [] : [delta]),
    { type: 'response.output_item.done', output_index: 0, item },
    { type: 'response.completed', response },
  ];
  return [response, events.map(named)];
}

function messages({ id, model, input, output }) {
  const message = { id, model, type: 'message', role: 'assistant', stop_reason: 'end_turn' };
  const usage = { input_tokens: input, output_tokens: output };
  const events = [
    { type: 'message_start', message: { ...message, content: [], usage: { ...usage, output_tokens: 1 } } },
    { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
    { type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text: 'Hello' } },
    { type: 'content_block_stop', index: 0 },
    { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { output_tokens: output } },
    { type: 'message_stop' },
  ];
  return [{ ...message, content: [{ type: 'text', text: 'Hello' }], usage }, events.map(named)];
}

function gemini({ id, input, output }) {
  const part = (text, candidatesTokenCount) => ({
    responseId: id,
    candidates: [{ content: { role: 'model', parts: [{ text }] } }],
    usageMetadata: { promptTokenCount: input, candidatesTokenCount },
  });
  return [part('Hello', output), [event(part('Hel', 1)), event(part('lo', output))]];
}

function embeddings({ model, input }) {
  return [{ model, data: [{ index: 0, embedding: 'AAAAAA==' }], usage: { prompt_tokens: input } }];
}

const FORMATS = Object.entries({ '/chat/': chat, responses, messages, gemini, embeddings });

/**
 * A provider that keeps a bill for each tenant, who is named in the prompt. Each tenant's calls have a usage of their own,
 * unless `usage` gives one. A request with tools is told to use one `toolCalls` times.
 */
export async function startBillingProvider({ toolCalls = 1, usage = undefined } = {}) {
  const bills = {};
  const provider = await startProvider(async ({ url, body, number }, res) => {
    const text = JSON.stringify(body);
    const [tenant, index] = /tenant-(\d+)/.exec(text);
    const model = body.model ?? /models\/(.*):/.exec(url)[1];
    const format = FORMATS.find(([part]) => url.includes(part))[1];
    const cap = body.max_tokens ?? body.max_completion_tokens ?? body.max_output_tokens ?? Infinity;
    const [input, wanted] = usage ?? [100 + 7 * Number(index), 20 + Number(index)];
    const output = format === embeddings ? 0 : Math.min(wanted, cap);
    bills[tenant] ??= { input: 0, output: 0, micros: 0 };
    bills[tenant].input += input;
    bills[tenant].output += output;
    bills[tenant].micros += input * prices[model].input + output * prices[model].output;

    const usesTool = body.tools?.length > 0 && text.split('nothing there').length <= toolCalls;
    const [whole, events] = format({ id: `id_${number}`, model, input, output, usesTool, body });
    if (!body.stream && !url.includes(':stream')) return [200, whole];
    res.writeHead(200, { 'content-type': 'text/event-stream' });
    for (const each of events) await new Promise((resolve) => res.write(each, resolve));
    return res.end();
  });
  return { ...provider, bills };
}
