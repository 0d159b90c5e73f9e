import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import { LAST_WORD, words } from './dialects.js';

export const CAPS = ['capped', 'uncapped', 'hugely capped'] as const;

export interface Ask {
  readonly cap: (typeof CAPS)[number];
  readonly isStreamed: boolean;
  /** Only OpenAI's streams can go without usage. */
  readonly asksForUsage: boolean;
  /** Input that the body does not show. Google's client has no search here. */
  readonly extra?: 'file' | 'search';
  readonly signal: AbortSignal;
  /** Called when a stream's last text has come, which is before its usage. */
  readonly onLastText?: () => void;
}

/** Makes one call, and reads its reply to the end. */
export type Client = (ask: Ask) => Promise<unknown>;

// Anthropic's client warns on every call that a model with a thinking budget is deprecated.
const { warn } = console;
console.warn = (message, ...rest) => /is deprecated/.test(message) || warn(message, ...rest);

const PROMPT = words(400);
const text = { type: 'text', text: PROMPT } as const;

async function readAll(stream: AsyncIterable<unknown>, onLastText: Ask['onLastText']): Promise<void> {
  for await (const event of stream) if (onLastText && JSON.stringify(event).includes(LAST_WORD)) onLastText();
}

export const CLIENTS: Readonly<Record<string, (url: string) => Client>> = {
  OpenAI(url) {
    const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 });
    const { completions } = client.chat;
    return async ({ cap, isStreamed, asksForUsage, extra, signal, onLastText }) => {
      const max_completion_tokens = { capped: 2000, uncapped: undefined, 'hugely capped': 128_000 }[cap];
      if (extra === 'search') {
        const tools = [{ type: 'web_search' as const }];
        const request = { model: 'gpt-5', input: PROMPT, max_output_tokens: max_completion_tokens, tools };
        return readAll(await client.responses.create({ ...request, stream: true }, { signal }), onLastText);
      }
      const file = { type: 'file', file: { file_id: 'file-1' } } as const;
      const messages = [{ role: 'user' as const, content: extra ? [text, file] : PROMPT }];
      const request = { model: 'gpt-5', messages, max_completion_tokens };
      if (!isStreamed) return completions.create(request, { signal });
      const stream_options = { include_usage: asksForUsage };
      return readAll(await completions.create({ ...request, stream: true, stream_options }, { signal }), onLastText);
    };
  },

  Anthropic(url) {
    const client = new Anthropic({ baseURL: url, apiKey: 'unused', maxRetries: 0, timeout: 60_000 });
    return async ({ cap, isStreamed, extra, signal, onLastText }) => {
      // This API requires a cap. In place of none, it gets the 32,000 that coding agents send.
      const max_tokens = { capped: 2000, uncapped: 32_000, 'hugely capped': 64_000 }[cap];
      const thinking = cap === 'uncapped' ? undefined : { type: 'enabled' as const, budget_tokens: max_tokens - 1 };
      const file = { type: 'document', source: { type: 'file', file_id: 'file_1' } } as const;
      const messages = [{ role: 'user' as const, content: extra === 'file' ? [text, file] : PROMPT }];
      const tools = extra === 'search' ? [{ type: 'web_search_20250305', name: 'web_search' } as const] : undefined;
      const request = { model: 'claude-opus-4-5', messages, max_tokens, thinking, tools };
      if (!isStreamed) return client.messages.create(request, { signal });
      return readAll(await client.messages.create({ ...request, stream: true }, { signal }), onLastText);
    };
  },

  Google(url) {
    const { models } = new GoogleGenAI({ vertexai: false, apiKey: 'unused', httpOptions: { baseUrl: url } });
    return async ({ cap, isStreamed, extra, signal, onLastText }) => {
      const config = {
        capped: { maxOutputTokens: 2000 },
        uncapped: {},
        'hugely capped': { maxOutputTokens: 65_536, thinkingConfig: { thinkingBudget: 32_768 } },
      }[cap];
      const file = { fileData: { fileUri: 'files/1', mimeType: 'application/pdf' } };
      const contents = extra === 'file' ? [PROMPT, file] : PROMPT;
      const request = { model: 'gemini-2.5-pro', contents, config: { ...config, abortSignal: signal } };
      return isStreamed
        ? readAll(await models.generateContentStream(request), onLastText)
        : models.generateContent(request);
    };
  },
};
