export { endpointOf } from './endpoint.js';
export {
  type Estimate,
  type EstimateOptions,
  estimate,
  type Hints,
  LlmRequest,
  NO_HINTS,
  type TokenCounter,
} from './estimate.js';
export { DEFAULT_OUTPUT_TOKENS } from './formats/format.js';
export { fields, isObject, items, type JsonObject, parseJson, textOf } from './json.js';
export { canonicalModel, UNREADABLE_MODEL } from './model-name.js';
export { maxOutputOf } from './models.js';
export { Pricing } from './prices/pricing.js';
export { costOf, loadPriceList, type Price } from './prices/tariffs.js';
export type { Chunk } from './response/framing.js';
export { BYTES_PER_TOKEN } from './response/output-sample.js';
export { ResponseReader, readUsage } from './response/reader.js';
export { BodyLimitError } from './tally.js';
export { loadTokenizer } from './text/count.js';
export { USAGE_DETAILS, type Usage } from './usage.js';
