import { isObject, type JsonObject } from '../json.js';
import type { ReportedUsage, UsageReading } from '../usage.js';
import { gatewayLanguage } from './ai-gateway.js';
import { anthropicMessages } from './anthropic.js';
import { speech, transcription } from './audio.js';
import { anthropicBatch, geminiBatch } from './batches.js';
import { bedrockConverse } from './bedrock-converse.js';
import { bedrockInvoke } from './bedrock-invoke.js';
import { cohereChat } from './cohere.js';
import { embeddings } from './embeddings.js';
import type { Format, Upload } from './format.js';
import { gemini, geminiEmbeddings } from './gemini.js';
import { geminiInteractions } from './gemini-interactions.js';
import { images, ocr, videos } from './images.js';
import { ollama } from './ollama.js';
import { openaiChat } from './openai-chat.js';
import { openaiCompletions } from './openai-completions.js';
import { openaiCompaction, openaiResponses } from './openai-responses.js';
import { rerank } from './rerank.js';
import { vertexPredict } from './vertex-predict.js';

/** Where two could claim the same body or response, the more particular comes first. */
export const FORMATS: readonly Format[] = [
  gatewayLanguage,
  bedrockInvoke,
  bedrockConverse,
  anthropicMessages,
  anthropicBatch,
  gemini,
  geminiBatch,
  geminiEmbeddings,
  geminiInteractions,
  vertexPredict,
  cohereChat,
  rerank,
  speech,
  transcription,
  images,
  videos,
  ocr,
  openaiCompletions,
  ollama,
  openaiChat,
  embeddings,
  openaiCompaction,
  openaiResponses,
];

function hasInput(body: JsonObject, format: Format): boolean {
  for (const name of format.inputFields) if (body[name] !== undefined) return true;
  return false;
}

/** `served` is the format that the request's path stands for, if any. */
export function detectFormat(body: unknown, served: Format | undefined, upload?: Upload): Format | undefined {
  if (!isObject(body)) return undefined;
  if (served && (served.accepts?.(body, upload) ?? hasInput(body, served))) return served;
  return FORMATS.find((format) => format.resembles?.(body));
}

/** The usage known after one response document, by the first format that finds any in it. */
export function usageIn(document: JsonObject, earlier: ReportedUsage | undefined): UsageReading {
  for (const format of FORMATS) {
    const reading = format.readUsage?.(document, earlier);
    if (reading !== undefined) return reading;
  }
  return undefined;
}
