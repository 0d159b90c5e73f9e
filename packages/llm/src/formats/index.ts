import { isObject, type JsonObject } from '../json.js';
import { anthropicMessages } from './anthropic.js';
import type { Format } from './format.js';
import { gemini } from './gemini.js';
import { ollama } from './ollama.js';
import { openaiChat } from './openai-chat.js';
import { openaiCompletions } from './openai-completions.js';
import { openaiEmbeddings } from './openai-embeddings.js';
import { openaiResponses } from './openai-responses.js';

/** Where two could claim the same body or response, the more particular comes first. */
export const FORMATS: readonly Format[] = [
  anthropicMessages,
  gemini,
  openaiCompletions,
  ollama,
  openaiChat,
  openaiEmbeddings,
  openaiResponses,
];

function hasInput(body: JsonObject, format: Format): boolean {
  for (const name of format.inputFields) if (body[name] !== undefined) return true;
  return false;
}

/** `served` is the format that the request's path stands for, if any. */
export function detectFormat(body: unknown, served: Format | undefined): Format | undefined {
  if (!isObject(body)) return undefined;
  return served && hasInput(body, served) ? served : FORMATS.find((format) => format.resembles(body));
}
