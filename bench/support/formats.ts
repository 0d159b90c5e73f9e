/** A request and a stream in each of the providers' formats, with fields of their real lengths. */

import { EventStreamCodec } from '@smithy/eventstream-codec';
import { createParser } from 'eventsource-parser';
import { CHUNK_ENVELOPE } from './replies.js';

export const INPUT_TOKENS = 20;
const OUTPUT_TOKENS = 30;

export interface Framing {
  encode(event: object): Buffer;
  /** Gives the function that takes chunks, and passes on the JSON of each event. */
  decoder(onEvent: (json: string) => void): (chunk: Buffer) => void;
}

export interface Format {
  readonly path: string;
  request(prompt: string): object;
  readonly framing: Framing;
  /** The event with the next piece of the answer, and the last event, which has the usage. */
  delta(text: string, index: number): object;
  readonly last: object;
}

const SSE: Framing = {
  encode: (event) =>
    Buffer.from(`${'type' in event ? `event: ${event.type}\n` : ''}data: ${JSON.stringify(event)}\n\n`),
  decoder(onEvent) {
    const parser = createParser({ onEvent: ({ data }) => onEvent(data) });
    return (chunk) => parser.feed(chunk.toString());
  },
};

/** This and the next take each chunk to be one event, which a real client could not. */
const NDJSON: Framing = {
  encode: (event) => Buffer.from(`${JSON.stringify(event)}\n`),
  decoder: (onEvent) => (chunk) => onEvent(chunk.toString()),
};

const textOf = (bytes: Uint8Array): string => Buffer.from(bytes).toString();
const codec = new EventStreamCodec(textOf, Buffer.from);
const AWS_HEADERS = {
  ':event-type': { type: 'string', value: 'contentBlockDelta' },
  ':content-type': { type: 'string', value: 'application/json' },
  ':message-type': { type: 'string', value: 'event' },
} as const;
const AWS: Framing = {
  encode: (event) => Buffer.from(codec.encode({ headers: AWS_HEADERS, body: Buffer.from(JSON.stringify(event)) })),
  decoder: (onEvent) => (chunk) => onEvent(textOf(codec.decode(chunk).body)),
};

const messagesOf = (content: unknown): object[] => [{ role: 'user', content }];
const tokens = { input_tokens: INPUT_TOKENS, output_tokens: OUTPUT_TOKENS };
const ollama = { model: 'llama3.2', created_at: '2027-01-01T00:00:00.123456789Z' };

function geminiEvent(text: string, candidatesTokenCount: number): object {
  return {
    candidates: [{ content: { parts: [{ text }], role: 'model' }, index: 0 }],
    usageMetadata: {
      promptTokenCount: INPUT_TOKENS,
      candidatesTokenCount,
      totalTokenCount: INPUT_TOKENS + candidatesTokenCount,
    },
    modelVersion: 'gemini-2.5-flash',
    responseId: 'w1peaMz6INOvnvgPgYfPiQY',
  };
}

export const formats: Record<string, Format> = {
  'OpenAI chat': {
    path: '/v1/chat/completions',
    request: (prompt) => ({ model: 'gpt-4.1', messages: messagesOf(prompt) }),
    framing: SSE,
    delta: (content) => ({
      ...CHUNK_ENVELOPE,
      choices: [{ index: 0, delta: { content }, logprobs: null, finish_reason: null }],
      usage: null,
    }),
    last: { ...CHUNK_ENVELOPE, choices: [], usage: { prompt_tokens: INPUT_TOKENS, completion_tokens: OUTPUT_TOKENS } },
  },
  'OpenAI Responses': {
    path: '/v1/responses',
    request: (input) => ({ model: 'gpt-4.1', input }),
    framing: SSE,
    delta: (delta, index) => ({
      type: 'response.output_text.delta',
      sequence_number: index,
      item_id: 'msg_68c42d28772c819684459966ee2201ed0e8bc41441c948f6',
      output_index: 0,
      content_index: 0,
      delta,
      logprobs: [],
    }),
    last: { type: 'response.completed', response: { object: 'response', model: 'gpt-4.1', usage: tokens } },
  },
  Anthropic: {
    path: '/v1/messages',
    request: (prompt) => ({ model: 'claude-sonnet-4-5', max_tokens: 500, messages: messagesOf(prompt) }),
    framing: SSE,
    delta: (text) => ({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } }),
    last: { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: tokens },
  },
  Gemini: {
    path: '/v1beta/models/gemini-2.5-flash:streamGenerateContent',
    request: (text) => ({ contents: [{ role: 'user', parts: [{ text }] }] }),
    framing: SSE,
    delta: geminiEvent,
    last: geminiEvent('', OUTPUT_TOKENS),
  },
  Bedrock: {
    path: '/model/us.amazon.nova-pro-v1:0/converse-stream',
    request: (text) => ({ messages: messagesOf([{ text }]) }),
    framing: AWS,
    delta: (text, index) => ({
      contentBlockIndex: 0,
      delta: { text },
      p: 'abcdefghijklmnopqrstuvwxyz'.slice(0, index % 26),
    }),
    last: { metrics: { latencyMs: 900 }, usage: { inputTokens: INPUT_TOKENS, outputTokens: OUTPUT_TOKENS } },
  },
  Cohere: {
    path: '/v2/chat',
    request: (prompt) => ({ model: 'command-a-03-2025', messages: messagesOf(prompt) }),
    framing: SSE,
    delta: (text) => ({ type: 'content-delta', index: 0, delta: { message: { content: { text } } } }),
    last: { type: 'message-end', delta: { finish_reason: 'COMPLETE', usage: { billed_units: tokens, tokens } } },
  },
  Ollama: {
    path: '/api/chat',
    request: (prompt) => ({ model: ollama.model, messages: messagesOf(prompt) }),
    framing: NDJSON,
    delta: (content) => ({ ...ollama, message: { role: 'assistant', content }, done: false }),
    last: { ...ollama, done: true, prompt_eval_count: INPUT_TOKENS, eval_count: OUTPUT_TOKENS },
  },
};
