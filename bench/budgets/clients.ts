import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import { words } from './dialects.js';

export const CAPS = ['capped', 'uncapped', 'hugely capped'] as const;

export interface Ask {
  readonly cap: (typeof CAPS)[number];
  readonly isStreamed: boolean;
  /** Only OpenAI's streams can go without usage. */
  readonly asksForUsage: boolean;
  readonly signal: AbortSignal;
}

/** Makes one call, and reads its reply to the end. */
export type Client = (ask: Ask) => Promise<unknown>;

const PROMPT = words(400);
const messages = [{ role: 'user' as const, content: PROMPT }];

async function readAll(stream: AsyncIterable<unknown>): Promise<void> {
  for await (const _event of stream);
}

export const CLIENTS: Readonly<Record<string, (url: string) => Client>> = {
  OpenAI(url) {
    const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 }).chat;
    return async ({ cap, isStreamed, asksForUsage, signal }) => {
      const max_completion_tokens = { capped: 2000, uncapped: undefined, 'hugely capped': 128_000 }[cap];
      const request = { model: 'gpt-5', messages, max_completion_tokens };
      if (!isStreamed) return completions.create(request, { signal });
      const stream_options = { include_usage: asksForUsage };
      return readAll(await completions.create({ ...request, stream: true, stream_options }, { signal }));
    };
  },

  Anthropic(url) {
    const client = new Anthropic({ baseURL: url, apiKey: 'unused', maxRetries: 0, timeout: 60_000 });
    return async ({ cap, isStreamed, signal }) => {
      // This API requires a cap. In place of none, it gets the 32,000 that coding agents send.
      const max_tokens = { capped: 2000, uncapped: 32_000, 'hugely capped': 64_000 }[cap];
      const thinking = cap === 'uncapped' ? undefined : { type: 'enabled' as const, budget_tokens: max_tokens - 1 };
      const request = { model: 'claude-opus-4-6', messages, max_tokens, thinking };
      if (!isStreamed) return client.messages.create(request, { signal });
      return readAll(await client.messages.create({ ...request, stream: true }, { signal }));
    };
  },

  Google(url) {
    const { models } = new GoogleGenAI({ vertexai: false, apiKey: 'unused', httpOptions: { baseUrl: url } });
    return async ({ cap, isStreamed, signal }) => {
      const config = {
        capped: { maxOutputTokens: 2000 },
        uncapped: {},
        'hugely capped': { maxOutputTokens: 65_536, thinkingConfig: { thinkingBudget: 32_768 } },
      }[cap];
      const request = { model: 'gemini-2.5-pro', contents: PROMPT, config: { ...config, abortSignal: signal } };
      return isStreamed ? readAll(await models.generateContentStream(request)) : models.generateContent(request);
    };
  },
};
