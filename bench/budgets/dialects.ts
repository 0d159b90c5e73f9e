/** How each simulated provider checks a request, and words its replies. Nothing here comes from tokenweir. */

// biome-ignore lint/suspicious/noExplicitAny: a provider takes any JSON, and checks it itself
type Json = any;

export interface Counts {
  readonly input: number;
  readonly reasoning: number;
  readonly answer: number;
}

export interface Dialect {
  /** USD per million tokens. */
  readonly price: { readonly input: number; readonly output: number };
  readonly tokensPerSecond: number;
  readonly tokensPerWord: number;
  /** Why the real provider would answer 400, if it would. */
  objection(body: Json): string | undefined;
  cap(body: Json): number;
  /** The most that it may spend on reasoning which its reply does not show. */
  reasoningBudget(body: Json): number;
  whole(counts: Counts): object;
  opening(counts: Counts): object[];
  /** One part of the answer. `counts` has the answer so far. */
  part(text: string, counts: Counts): object;
  closing(counts: Counts, body: Json): object[];
}

export const words = (count: number): string => ' word'.repeat(count);

const isBetween = (value: unknown, least: number, most: number): boolean =>
  Number.isInteger(value) && (value as number) >= least && (value as number) <= most;

const chatUsage = ({ input, reasoning, answer }: Counts) => ({
  prompt_tokens: input,
  completion_tokens: reasoning + answer,
  total_tokens: input + reasoning + answer,
});
const chunk = (rest: object) => ({ id: 'chatcmpl-1', object: 'chat.completion.chunk', model: 'gpt-5', ...rest });

const openai: Dialect = {
  price: { input: 1.25, output: 10 },
  tokensPerSecond: 60,
  tokensPerWord: 1,
  objection({ max_tokens, max_completion_tokens = 1 }) {
    if (max_tokens !== undefined) return 'max_tokens is not supported with this model';
    return isBetween(max_completion_tokens, 1, 128_000) ? undefined : 'max_completion_tokens is out of range';
  },
  cap: (body) => body.max_completion_tokens ?? 128_000,
  reasoningBudget: () => Infinity,
  whole: (counts) => ({
    id: 'chatcmpl-1',
    model: 'gpt-5',
    choices: [{ index: 0, message: { role: 'assistant', content: words(counts.answer) } }],
    usage: chatUsage(counts),
  }),
  opening: () => [chunk({ choices: [{ index: 0, delta: { role: 'assistant', content: '' } }] })],
  part: (content) => chunk({ choices: [{ index: 0, delta: { content } }] }),
  closing: (counts, body) =>
    body.stream_options?.include_usage ? [chunk({ choices: [], usage: chatUsage(counts) })] : [],
};

const message = { id: 'msg_1', type: 'message', role: 'assistant', model: 'claude-opus-4-6' };

const anthropic: Dialect = {
  price: { input: 5, output: 25 },
  tokensPerSecond: 55,
  tokensPerWord: 1.07,
  objection({ max_tokens, thinking }) {
    if (!isBetween(max_tokens, 1, 128_000)) return 'max_tokens is missing or out of range';
    const isValid = !thinking || isBetween(thinking.budget_tokens, 1024, max_tokens - 1);
    return isValid ? undefined : 'budget_tokens must be at least 1,024, and below max_tokens';
  },
  cap: (body) => body.max_tokens,
  reasoningBudget: (body) => body.thinking?.budget_tokens ?? 0,
  whole: ({ input, reasoning, answer }) => ({
    ...message,
    content: [{ type: 'text', text: words(answer) }],
    usage: { input_tokens: input, output_tokens: reasoning + answer },
  }),
  opening: ({ input }) => [
    { type: 'message_start', message: { ...message, content: [], usage: { input_tokens: input, output_tokens: 1 } } },
    { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
  ],
  part: (text) => ({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } }),
  closing: ({ reasoning, answer }) => [
    { type: 'content_block_stop', index: 0 },
    { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { output_tokens: reasoning + answer } },
    { type: 'message_stop' },
  ],
};

const candidate = (text: string, { input, reasoning, answer }: Counts) => ({
  candidates: [{ content: { role: 'model', parts: [{ text }] } }],
  modelVersion: 'gemini-2.5-pro',
  usageMetadata: { promptTokenCount: input, thoughtsTokenCount: reasoning, candidatesTokenCount: answer },
});

const google: Dialect = {
  price: { input: 1.25, output: 10 },
  tokensPerSecond: 130,
  tokensPerWord: 1.06,
  objection({ generationConfig: { maxOutputTokens = 1, thinkingConfig = { thinkingBudget: 128 } } = {} }) {
    if (!isBetween(maxOutputTokens, 1, 65_536)) return 'maxOutputTokens is out of range';
    return isBetween(thinkingConfig.thinkingBudget, 128, 32_768) ? undefined : 'thinkingBudget is out of range';
  },
  cap: (body) => body.generationConfig?.maxOutputTokens ?? 65_536,
  reasoningBudget: (body) => body.generationConfig?.thinkingConfig?.thinkingBudget ?? Infinity,
  whole: (counts) => candidate(words(counts.answer), counts),
  opening: () => [],
  part: candidate,
  closing: () => [],
};

export function dialectAt(path: string): Dialect {
  return path.includes('/messages') ? anthropic : path.includes('/models/') ? google : openai;
}
