import { chatChunk, chatEnd, chatReply, event } from './chat.js';

/** Replies of "Hello" that used 20 input and 30 output tokens, as each provider sends them: a body, or a list of events. */

const named = (data) => `event: ${data.type}\n${event(data)}`;
const message = {
  id: 'msg_1',
  type: 'message',
  role: 'assistant',
  model: 'claude-sonnet-4-5',
  stop_reason: 'end_turn',
};
const candidate = (text, output) => ({
  candidates: [{ content: { role: 'model', parts: [{ text }] } }],
  usageMetadata: { promptTokenCount: 20, candidatesTokenCount: output },
});

export const anthropicEvents = (...texts) => [
  named({ type: 'message_start', message: { ...message, content: [], usage: { input_tokens: 20, output_tokens: 1 } } }),
  named({ type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } }),
  ...texts.map((text) => named({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } })),
  named({ type: 'content_block_stop', index: 0 }),
  named({ type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { output_tokens: 30 } }),
  named({ type: 'message_stop' }),
];

export function providerReply(path, body) {
  if (path.includes(':stream')) return [event(candidate('Hel', 1)), event(candidate('lo', 30))];
  if (body.contents) return candidate('Hello', 30);
  if (path.includes('/messages')) {
    const whole = {
      ...message,
      content: [{ type: 'text', text: 'Hello' }],
      usage: { input_tokens: 20, output_tokens: 30 },
    };
    return body.stream ? anthropicEvents('Hel', 'lo') : whole;
  }
  if (!body.stream) return { ...chatReply(20, 30), model: body.model };
  return [chatChunk('Hel'), chatChunk('lo'), body.stream_options?.include_usage ? chatEnd(20, 30) : 'data: [DONE]\n\n'];
}
