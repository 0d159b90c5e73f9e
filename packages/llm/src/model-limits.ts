import { LRUCache } from 'lru-cache';
import { canonicalModel } from './model-name.js';

/** How much one call to a model can use. */
export interface ModelLimits {
  /** No reply is longer than this. */
  readonly maxOutputTokens: number;
  /** No call has more input and output together than this. */
  readonly contextTokens: number;
  /** The largest cap that may be added to a request that has none. It is lower where the maximum is only a bound. */
  readonly addedCap: number;
  /** Whether it reasons, unless told not to, without showing that in its reply. */
  readonly reasonsUnseen: boolean;
  /** Whether that reasoning comes on top of its cap. */
  readonly reasonsPastCap?: boolean;
}

/** Nearly every model of today accepts a cap of this size. */
const MODEST_CAP = 8192;

function exactly(maxOutputTokens: number, contextTokens: number): ModelLimits {
  return { maxOutputTokens, contextTokens, addedCap: maxOutputTokens, reasonsUnseen: false };
}

function atMost(
  maxOutputTokens: number,
  contextTokens: number,
  addedCap = Math.min(maxOutputTokens, MODEST_CAP),
): ModelLimits {
  return { ...exactly(maxOutputTokens, contextTokens), addedCap };
}

function reasoning(limits: ModelLimits): ModelLimits {
  return { ...limits, reasonsUnseen: true };
}

const MILLION = 1_048_576;
const UNKNOWN = atMost(400_000, MILLION);

/**
 * By canonical name. The first match wins, so each family has its exact names first and ends with a bound. The newest
 * row of a name matches any later version too, so that a new model is capped like its relative.
 */
const LIMITS: readonly (readonly [RegExp, ModelLimits])[] = [
  [/^(gpt-4o(-mini)?|chatgpt-4o|gpt-[5-9][\d.]*-chat)$/, exactly(16_384, 128_000)],
  [/^(ft:)?gpt-4o/, atMost(16_384, 128_000)],
  [/^gpt-4\.\d(-mini|-nano)?$/, exactly(32_768, 1_047_576)],
  // Some of these have so small a context that no cap is sure to fit beside the input.
  [/^(ft:)?(gpt-3\.5-turbo$|gpt-4-(turbo|\d+-preview))/, atMost(4096, 128_000, 0)],
  [/^(ft:)?(gpt-3|gpt-4($|-)|davinci|babbage)/, atMost(8192, 128_000, 0)],
  [/^(ft:)?gpt-4/, atMost(32_768, MILLION)],
  [/^(o\d(-pro)?|o[3-9]-mini)$/, reasoning(exactly(100_000, 200_000))],
  [/^o\d-/, reasoning(atMost(100_000, 200_000))],
  [/^gpt-5-pro/, reasoning(exactly(272_000, 400_000))],
  [/^gpt-(5(\.[1-3])?|[\d.]+-(mini|nano|codex(-mini|-max)?))$/, reasoning(exactly(128_000, 400_000))],
  [/^gpt-[\d.]+(-pro|-astra|-sol|-terra|-luna)?$/, reasoning(exactly(128_000, 1_050_000))],
  [/^gpt-oss/, atMost(131_072, 131_072)],
  [/^(gpt|o\d)/, reasoning(atMost(128_000, 1_050_000))],
  [/^claude-(2|3-|instant)/, atMost(4096, 200_000)],
  [/^claude-3\.5/, atMost(8192, 200_000)],
  [/^claude-opus-4(\.[01])?$/, exactly(32_000, 200_000)],
  [/^claude-sonnet-4(\.0)?$/, atMost(64_000, MILLION, 64_000)],
  [/^claude-(opus|sonnet|haiku)-4\.5$/, exactly(64_000, 200_000)],
  [/^claude-(3|4)/, atMost(128_000, MILLION)],
  [/^claude-\w+-4/, atMost(128_000, MILLION, 64_000)],
  [/^claude/, reasoning(atMost(128_000, MILLION, 64_000))],
  [/^gemini-(1|2\.0)/, atMost(8192, 2 * MILLION)],
  [/^gemini-2\.5-flash-lite$/, exactly(65_535, MILLION)],
  [/^gemini-[\d.]+-(pro|flash|flash-lite)(-preview)?$/, reasoning(exactly(65_535, MILLION))],
  [/^gemini/, reasoning(atMost(65_536, MILLION))],
  [/^deepseek-v3/, atMost(163_840, 163_840)],
  [/^grok-(?!2|3($|-fast)|imagine|.*non-reasoning)/, { ...reasoning(UNKNOWN), reasonsPastCap: true }],
];

/** This snapshot has a smaller maximum than the model that its canonical name stands for. */
const EARLY_GPT_4O = /gpt-4o-2024-?05-?13/i;

const known = new LRUCache<string, ModelLimits>({
  max: 1000,
  memoMethod: (name) => LIMITS.find(([pattern]) => pattern.test(name))?.[1] ?? UNKNOWN,
});

export function limitsOf(model: string | undefined): ModelLimits {
  return model === undefined ? UNKNOWN : known.memo(canonicalModel(model));
}

/** An input estimate is taken to be this many times too low, when it is set against a model's context. */
const INPUT_MARGIN = 1.2;

/** Whether anything is known of the model's limits. */
export function hasKnownLimits(model: string | undefined): boolean {
  return limitsOf(model) !== UNKNOWN;
}

/**
 * Whether the provider can be expected to accept any cap up to the model's `addedCap`, in a request that had none. Some
 * reject a cap that does not fit in the context beside the input.
 */
export function acceptsAddedCap(model: string | undefined, inputTokens: number): boolean {
  if (model === undefined || EARLY_GPT_4O.test(model)) return false;
  const { addedCap, contextTokens } = limitsOf(model);
  return addedCap > 0 && inputTokens * INPUT_MARGIN + addedCap <= contextTokens;
}
