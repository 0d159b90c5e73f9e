/** The peer that one would write by hand, from gpt-tokenizer and rate-limiter-flexible. */

import { countTokens } from 'gpt-tokenizer';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import { USAGE } from '../support/replies.js';

interface Chat {
  messages: { content: string }[];
  max_tokens: number;
}

const [requests, tokens] = [0, 1].map(() => new RateLimiterMemory({ points: 1e15, duration: 60, keyPrefix: '' }));

/** It is handed the usage, which tokenweir has to read from the response. */
export async function assembled(
  key: string,
  body: unknown,
  setHeader: (name: string, value: string) => unknown,
): Promise<void> {
  const { messages, max_tokens } = body as Chat;
  const reserved = messages.reduce((sum, { content }) => sum + countTokens(content) + 4, max_tokens);
  setHeader('x-ratelimit-remaining-requests', `${(await requests!.consume(key, 1)).remainingPoints}`);
  setHeader('x-ratelimit-remaining-tokens', `${(await tokens!.consume(key, reserved)).remainingPoints}`);
  await tokens!.reward(key, reserved - USAGE.total_tokens);
}
