/** What the simulated providers answer. */

export const USAGE = { prompt_tokens: 500, completion_tokens: 80, total_tokens: 580 };

export const REPLY = {
  object: 'chat.completion',
  model: 'gpt-4.1',
  choices: [{ index: 0, message: { role: 'assistant', content: 'A short reply. '.repeat(20) }, finish_reason: 'stop' }],
  usage: USAGE,
};

/** What OpenAI says of an account's quota in every answer. This quota is ample. */
export const QUOTA_HEADERS = {
  'x-ratelimit-limit-requests': '1000000000',
  'x-ratelimit-remaining-requests': '999999999',
  'x-ratelimit-reset-requests': '1ms',
  'x-ratelimit-limit-tokens': '1000000000000',
  'x-ratelimit-remaining-tokens': '999999999000',
  'x-ratelimit-reset-tokens': '1ms',
};

/** The fields that OpenAI repeats in every chunk of a stream, at their real lengths. */
export const CHUNK_ENVELOPE = {
  id: 'chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG',
  object: 'chat.completion.chunk',
  created: 1798761600,
  model: 'gpt-4.1-2025-04-14',
  service_tier: 'default',
  system_fingerprint: 'fp_51e1070cf2',
};

function eventOf(choices: object[], usage: object | null = null): string {
  const chunk = { id: 'chatcmpl-1', object: 'chat.completion.chunk', created: 1, model: REPLY.model, choices, usage };
  return `data: ${JSON.stringify(chunk)}\n\n`;
}

/** The events of a stream that was asked for its usage. */
export function eventsOf(count: number): string[] {
  return [
    ...Array.from({ length: count - 3 }, (_, word) =>
      eventOf([{ index: 0, delta: { content: ` word${word}` }, finish_reason: null }]),
    ),
    eventOf([{ index: 0, delta: {}, finish_reason: 'stop' }]),
    eventOf([], USAGE),
    'data: [DONE]\n\n',
  ];
}

export const EVENTS: readonly string[] = eventsOf(50);
