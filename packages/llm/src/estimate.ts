import { DEFAULT_OUTPUT_TOKENS } from './formats/format.js';
import { LlmRequest, type TokenCounter } from './request.js';

export interface Estimate {
  /** The model as the request spells it. */
  model: string | undefined;
  /** Who hosts the model, for its price. Only the app can say, so `estimate()` leaves it out. */
  provider?: string;
  inputTokens: number;
  /** The most output the request allows over all its replies, or `undefined` if it states no cap. */
  maxOutputTokens: number | undefined;
}

export interface EstimateOptions {
  /** The request's URL path, which tells formats apart and names the model for Gemini and Azure. */
  path?: string;
  countTokens?: TokenCounter;
}

/** Estimates a parsed request body. One in no known format has its strings counted as input. */
export function estimate(body: unknown, { path, countTokens }: EstimateOptions = {}): Estimate {
  const request = new LlmRequest(body, path);
  const { model, replies } = request;
  // Several replies with no cap are given the default each, as the result has no other way to show their number.
  const maxOutputTokens = request.maxOutputTokens ?? (replies > 1 ? DEFAULT_OUTPUT_TOKENS * replies : undefined);
  return {
    model,
    inputTokens: request.count(model, countTokens).inputTokens,
    maxOutputTokens,
  };
}
