/** What a call used, in tokens. */
export interface Usage {
  /** All input, including cache reads and writes. */
  inputTokens: number;
  /** All output, including reasoning. */
  outputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  /** The model that served the call. */
  model?: string;
}
