import { isObject } from '../json.js';
import type { Format } from './format.js';
import { openaiChat } from './openai-chat.js';

export const FORMATS: readonly Format[] = [openaiChat];

export function detectFormat(body: unknown): Format | undefined {
  return isObject(body) ? FORMATS.find((format) => format.accepts(body)) : undefined;
}
