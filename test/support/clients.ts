import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import { chatRequest } from './chat.js';

export async function joined(stream, textOf) {
  let text = '';
  for await (const chunk of await stream) text += textOf(chunk) ?? '';
  return text;
}

/** The official clients. Each `connect` gives functions that ask for a reply, whole or streamed, and resolve to its text. */
export const clients = [
  {
    name: 'OpenAI',
    model: 'gpt-4.1',
    connect(url, fetch = undefined) {
      const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0, fetch }).chat;
      const streamed = chatRequest('hi', { stream: true, stream_options: { include_usage: true } });
      return {
        whole: async () => (await completions.create(chatRequest())).choices[0].message.content,
        streamed: () => joined(completions.create(streamed), (chunk) => chunk.choices[0]?.delta.content),
      };
    },
  },
  {
    name: 'Anthropic',
    model: 'claude-sonnet-5',
    connect(url, fetch = undefined) {
      const { messages } = new Anthropic({ baseURL: url, apiKey: 'unused', maxRetries: 0, fetch });
      const request = chatRequest('hi', { model: 'claude-sonnet-5' });
      return {
        whole: async () => (await messages.create(request)).content[0].text,
        streamed: () => messages.stream(request).finalText(),
      };
    },
  },
  {
    name: 'Google',
    model: 'gemini-2.5-flash',
    connect(url, fetch = undefined) {
      const { models } = new GoogleGenAI({ vertexai: false, apiKey: 'unused', httpOptions: { baseUrl: url, fetch } });
      const request = { model: 'gemini-2.5-flash', contents: 'hi' };
      return {
        whole: async () => (await models.generateContent(request)).text,
        streamed: () => joined(models.generateContentStream(request), (chunk) => chunk.text),
      };
    },
  },
];
