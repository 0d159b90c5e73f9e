/** How each simulated provider checks a request, and words its replies. Nothing here comes from tokenweir. */

// biome-ignore lint/suspicious/noExplicitAny: a provider takes any JSON, and checks it itself
type Json = any;

export interface Counts {
  readonly input: number;
  readonly reasoning: number;
  readonly answer: number;
  /** The web searches that the provider runs before it answers. */
  readonly searches: number;
}

export interface Dialect {
  /** USD per million tokens. */
  readonly price: { readonly input: number; readonly output: number };
  readonly tokensPerSecond: number;
  readonly tokensPerWord: number;
  /** They tell of a quota that no scenario comes near. */
  readonly headers: Readonly<Record<string, string>>;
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

/** What one web search adds to the input, and its fee. */
export const SEARCH = { tokens: 3000, usd: 0.01 };

/** It ends the text of every stream. */
export const LAST_WORD = ' Goodbye';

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
  headers: {
    'x-ratelimit-limit-requests': '30000',
    'x-ratelimit-remaining-requests': '29999',
    'x-ratelimit-reset-requests': '2ms',
    'x-ratelimit-limit-tokens': '180000000',
    'x-ratelimit-remaining-tokens': '179997000',
    'x-ratelimit-reset-tokens': '1ms',
  },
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

const response = { id: 'resp_1', object: 'response', model: 'gpt-5', status: 'in_progress', output: [] };

const completed = ({ input, reasoning, answer, searches }: Counts) => ({
  ...response,
  status: 'completed',
  output: Array(searches).fill({ type: 'web_search_call', action: { type: 'search' } }),
  usage: { input_tokens: input, output_tokens: reasoning + answer },
});

const responses: Dialect = {
  ...openai,
  objection: ({ max_output_tokens = 16 }) =>
    isBetween(max_output_tokens, 16, 128_000) ? undefined : 'max_output_tokens is out of range',
  cap: (body) => body.max_output_tokens ?? 128_000,
  whole: completed,
  opening: ({ searches }) => [
    { type: 'response.created', response },
    ...Array(searches).fill({ type: 'response.web_search_call.in_progress' }),
  ],
  part: (delta) => ({ type: 'response.output_text.delta', delta }),
  closing: (counts) => [{ type: 'response.completed', response: completed(counts) }],
};

const search = { type: 'server_tool_use', id: 'srvtoolu_1', name: 'web_search', input: {} };
const message = { id: 'msg_1', type: 'message', role: 'assistant', model: 'claude-opus-4-5' };

const anthropic: Dialect = {
  price: { input: 5, output: 25 },
  tokensPerSecond: 55,
  tokensPerWord: 1.07,
  headers: {
    'anthropic-ratelimit-requests-limit': '30000',
    'anthropic-ratelimit-requests-remaining': '29999',
    'anthropic-ratelimit-input-tokens-limit': '100000000',
    'anthropic-ratelimit-input-tokens-remaining': '99999000',
    'anthropic-ratelimit-output-tokens-limit': '20000000',
    'anthropic-ratelimit-output-tokens-remaining': '19998000',
  },
  objection({ max_tokens, thinking }) {
    if (!isBetween(max_tokens, 1, 64_000)) return 'max_tokens is missing or out of range';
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
  opening: ({ input, searches }) => [
    {
      type: 'message_start',
      message: { ...message, content: [], usage: { input_tokens: input - searches * SEARCH.tokens, output_tokens: 1 } },
    },
    ...Array(searches).fill({ type: 'content_block_start', index: 0, content_block: search }),
    { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
  ],
  part: (text) => ({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } }),
  closing: ({ input, reasoning, answer, searches }) => [
    { type: 'content_block_stop', index: 0 },
    {
      type: 'message_delta',
      delta: { stop_reason: 'end_turn' },
      usage: {
        input_tokens: input,
        output_tokens: reasoning + answer,
        server_tool_use: { web_search_requests: searches },
      },
    },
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
  // Google sends none.
  headers: {},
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
  if (path.includes('/responses')) return responses;
  return path.includes('/messages') ? anthropic : path.includes('/models/') ? google : openai;
}
