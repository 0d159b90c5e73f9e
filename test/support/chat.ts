export const chatRequest = (content = 'hi', rest = {}) => ({
  model: 'gpt-4.1',
  messages: [{ role: 'user', content }],
  max_tokens: 100,
  ...rest,
});

/** Text of exactly that many tokens. */
export const words = (count) => ' word'.repeat(count);

export const chatUsage = (input, output) => ({
  prompt_tokens: input,
  completion_tokens: output,
  total_tokens: input + output,
});

export const chatReply = (input, output, content = 'Hello') => ({
  id: 'chatcmpl-1',
  object: 'chat.completion',
  model: 'gpt-4.1-2025-04-14',
  choices: [{ index: 0, message: { role: 'assistant', content }, finish_reason: 'stop' }],
  usage: chatUsage(input, output),
});

export const event = (data) => `data: ${JSON.stringify(data)}\n\n`;

export const chatChunk = (content) =>
  event({
    id: 'chatcmpl-1',
    object: 'chat.completion.chunk',
    choices: [{ index: 0, delta: { content } }],
    usage: null,
  });

export const chatEnd = (input, output) =>
  `${event({ id: 'chatcmpl-1', object: 'chat.completion.chunk', choices: [], usage: chatUsage(input, output) })}data: [DONE]\n\n`;
