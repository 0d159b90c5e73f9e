import { type Estimate, LlmRequest } from '../../llm/dist/index.js';
import type { Body } from './body.js';

/** What one request's body shows. It is worked out once, however many limiters and routes ask. */
export class Inspection {
  readonly bytes: number;
  /** Whether any limit has needed its tokens. */
  countsTokens = false;
  readonly #request: LlmRequest;
  readonly #body: Body;
  #inputTokens: number | undefined;

  constructor(body: Body, path: string) {
    this.bytes = body.bytes;
    this.#body = body;
    this.#request = new LlmRequest(body.content, path);
  }

  get isKnownFormat(): boolean {
    return this.#request.format !== undefined;
  }

  /** `given` is the app's own estimate, which wins field by field. */
  estimate(given: Partial<Estimate> | undefined): Estimate {
    const model = given?.model ?? this.#request.model;
    const { content, uncountedTokens } = this.#body;
    if (this.countsTokens && given?.inputTokens === undefined) {
      this.#inputTokens ??= this.#request.countInput() + uncountedTokens;
    }
    const inputTokens = given?.inputTokens ?? this.#inputTokens ?? 0;
    // With no body there is no output either, unless there turns out to be input after all.
    const cap = content === undefined && inputTokens > 0 ? undefined : this.#request.maxOutputTokens;
    return { model, inputTokens, maxOutputTokens: given?.maxOutputTokens ?? cap };
  }
}
