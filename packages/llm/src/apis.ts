/** The one list of providers' endpoints. */

import {
  gatewayEmbedding,
  gatewayImage,
  gatewayLanguage,
  gatewayReranking,
  gatewaySpeech,
  gatewayTranscription,
  gatewayVideo,
} from './formats/ai-gateway.js';
import { anthropicMessages } from './formats/anthropic.js';
import { speech, transcription } from './formats/audio.js';
import { anthropicBatch, geminiBatch } from './formats/batches.js';
import { bedrockConverse } from './formats/bedrock-converse.js';
import { bedrockInvoke } from './formats/bedrock-invoke.js';
import { cohereChat } from './formats/cohere.js';
import { embeddings } from './formats/embeddings.js';
import type { Format } from './formats/format.js';
import { gemini, geminiEmbeddings } from './formats/gemini.js';
import { geminiInteractions } from './formats/gemini-interactions.js';
import { images, ocr, videos } from './formats/images.js';
import { ollama } from './formats/ollama.js';
import { openaiChat } from './formats/openai-chat.js';
import { openaiCompletions } from './formats/openai-completions.js';
import { openaiCompaction, openaiResponses } from './formats/openai-responses.js';
import { rerank } from './formats/rerank.js';
import { vertexPredict } from './formats/vertex-predict.js';

export interface Api {
  /**
   * A pattern for the end of its path, in the provider's letter case. `{name}` stands for one part of a path, and `{arn}`
   * for a Bedrock model. One that begins with a colon is a method of any of Google's resources.
   */
  readonly path: string;
  readonly format?: Format;
  /** Whether a proxy forwards it without being told to. */
  readonly isForwarded?: true;
  /** Whether the version before its path matters, and is kept if a target's URL has none. */
  readonly isVersioned?: true;
  /** Whether it only counts the tokens of a request. */
  readonly isCounting?: true;
  /** Whether a call may be a multipart form. */
  readonly takesForm?: true;
  /** Whether a call may name no model. */
  readonly hasDefaultModel?: true;
}

const FORWARDED = { isForwarded: true } as const;
const VERSIONED = { isForwarded: true, isVersioned: true } as const;
const MEDIA = { isForwarded: true, takesForm: true, hasDefaultModel: true } as const;

/** The first that matches a path counts. */
export const APIS: readonly Api[] = [
  // Bedrock
  { path: '/model/{arn}/invoke(-with-response-stream)?', format: bedrockInvoke, ...FORWARDED },
  { path: '/model/{arn}/converse(-stream)?', format: bedrockConverse, ...FORWARDED },
  { path: '/model/{arn}/count-tokens', isCounting: true },

  // Anthropic
  { path: '/messages', format: anthropicMessages, ...VERSIONED },
  { path: '/messages/count_tokens', format: anthropicMessages, isCounting: true, ...VERSIONED },
  { path: '/messages/batches', format: anthropicBatch, isVersioned: true },
  { path: ':(rawPredict|streamRawPredict)', format: anthropicMessages, isVersioned: true },

  // Google
  { path: '/models/{name}:countTokens', format: gemini, isCounting: true, ...VERSIONED },
  { path: ':(generateContent|streamGenerateContent|countTokens)', format: gemini, ...VERSIONED },
  { path: ':batchGenerateContent', format: geminiBatch, isVersioned: true },
  { path: ':(embedContent|batchEmbedContents)', format: geminiEmbeddings, ...VERSIONED },
  { path: '/interactions', format: geminiInteractions, ...VERSIONED },
  { path: '/models/{name}:predict', format: vertexPredict, ...VERSIONED },
  { path: '/models/{name}:predictLongRunning', format: vertexPredict, isVersioned: true },

  // Cohere
  { path: '(?<=/v[12])/chat', format: cohereChat, ...VERSIONED },
  { path: '(?<=/v[12])/embed', format: embeddings, ...VERSIONED },
  { path: '/rerank', format: rerank, ...VERSIONED },

  // Ollama. Many apps have an `/api/chat` of their own, so its format goes by the body.
  { path: '/api/chat', ...FORWARDED },
  { path: '/api/generate', format: ollama, ...FORWARDED },
  { path: '/api/embed', format: embeddings, ...FORWARDED },

  // The AI SDK's gateway
  { path: '/language-model', format: gatewayLanguage },
  { path: '/embedding-model', format: gatewayEmbedding },
  { path: '/reranking-model', format: gatewayReranking },
  { path: '/image-model', format: gatewayImage },
  { path: '/video-model', format: gatewayVideo },
  { path: '/speech-model', format: gatewaySpeech },
  { path: '/transcription-model', format: gatewayTranscription },

  // Voyage, Mistral and servers of open models
  { path: '/((multimodal|contextualized)embeddings|embed)', format: embeddings },
  { path: '/ocr', format: ocr },

  // OpenAI
  { path: '/audio/speech', format: speech, ...MEDIA },
  { path: '/audio/(transcriptions|translations)', format: transcription, ...MEDIA },
  { path: '/images/(generations|edits|variations)', format: images, ...MEDIA },
  { path: '/videos(/generations|/{name}/remix)?', format: videos, takesForm: true },
  { path: '/chat/completions', format: openaiChat, ...FORWARDED },
  { path: '/completions', format: openaiCompletions, ...FORWARDED },
  { path: '/embeddings', format: embeddings, ...FORWARDED },
  { path: '/moderations', ...FORWARDED },
  { path: '/responses', format: openaiResponses, hasDefaultModel: true, ...FORWARDED },
  { path: '/responses/compact', format: openaiCompaction, ...FORWARDED },
  { path: '/responses/input_tokens', isCounting: true, ...FORWARDED },
  { path: '/responses/{name}' },
];

/**
 * Paid work whose cost neither its request nor its reply is read for. Other APIs have such paths too, so a request counts
 * only if its body has the `field`.
 */
export const UNPRICED_WORK: readonly { readonly path: RegExp; readonly field: string }[] = [
  // Batches
  { path: /\/batches$/, field: 'input_file_id' },
  { path: /\/batch\/jobs$/, field: 'endpoint' },
  { path: /:(batchGenerateContent|asyncBatchEmbedContent)$/, field: 'batch' },
  { path: /\/batchPredictionJobs$/, field: 'model' },
  // Fine-tuning
  { path: /\/(fine_tuning\/jobs|fine-tunes)$/, field: 'model' },
  { path: /\/(tuningJobs|tunedModels)$/, field: 'baseModel' },
  // Gemini's caches
  { path: /\/cachedContents$/, field: 'model' },
  // Mistral's conversations and agents
  { path: /\/v1\/conversations(\/[^/]+(\/restart)?)?$/, field: 'inputs' },
  { path: /\/agents\/completions$/, field: 'agent_id' },
];
