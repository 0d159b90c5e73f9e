import { type Duration, invalid, oneOf } from '@tokenweir/common';
import { canonicalModel } from '@tokenweir/llm';

const PRIORITIES = ['critical', 'high', 'normal', 'low'] as const;
export type Priority = (typeof PRIORITIES)[number];

export type Labels = Readonly<Record<string, string | number | boolean | null | undefined>>;

/** One call to a model, as far as it is known beforehand. */
export interface Call {
  /** Who is calling. Calls without a key share one. */
  key?: string | number;
  model?: string;
  /** Who hosts the model, for its price, such as `'groq'`. */
  provider?: string;
  /** Anything else that limits can be shared `by` or chosen `when`. */
  labels?: Labels;
  /** Default 0. */
  inputTokens?: number;
  /** The output cap. With none, a budget holds the most that the model can produce, and other limits 1,024 tokens. */
  maxOutputTokens?: number;
  /** With `false`, it takes no tokens or money itself, and is charged only the calls that are seen or reported. */
  estimate?: false;
  /** Default `'normal'`. */
  priority?: Priority;
  /** This key's share of contested capacity, relative to the other keys'. Default 1. */
  weight?: number;
  /** The memory that the call takes up while it waits, counted against `maxQueueBytes`. */
  bytes?: number;
  /** Overrides the limiter's `maxWait`. */
  maxWait?: Duration;
  /** Gives up waiting. */
  signal?: AbortSignal;
}

export const CALL_FIELDS: readonly (keyof Call)[] = [
  'key',
  'model',
  'provider',
  'labels',
  'inputTokens',
  'maxOutputTokens',
  'estimate',
  'priority',
  'weight',
  'bytes',
  'maxWait',
  'signal',
];

/** A call as an amount function sees it. */
export interface Caller {
  /** It is `''` for a call without a key. */
  readonly key: string;
  /** The model, in its canonical spelling. */
  readonly model: string | undefined;
  readonly labels: Labels;
}

const NO_LABELS: Labels = Object.freeze({});

export function callerOf(call: Call): Caller {
  if (typeof call !== 'object' || call === null) throw invalid('the call', 'an object', call);
  const { key = '', model, labels = NO_LABELS } = call;
  // The value is not shown, as an object given by mistake may hold credentials.
  if (typeof key !== 'string' && typeof key !== 'number') throw invalid('key', 'a string or a number', typeof key);
  if (typeof labels !== 'object' || labels === null) throw invalid('labels', 'an object', labels);
  return { key: typeof key === 'string' ? key : String(key), model: modelOf(model), labels };
}

export function modelOf(model: unknown): string | undefined {
  if (model === undefined) return undefined;
  if (typeof model !== 'string') throw invalid('model', 'a string', model);
  return canonicalModel(model);
}

export function providerOf(provider: unknown): string | undefined {
  if (provider === undefined || (typeof provider === 'string' && provider.trim() !== '' && provider.length <= 500)) {
    return provider;
  }
  throw invalid('provider', "a provider's name such as 'groq', or its URL", provider);
}

/** A count of tokens or bytes, rounded up. */
export function quantity(name: string, value: unknown): number | undefined {
  if (value === undefined || value === null) return undefined;
  if (typeof value === 'number' && value >= 0 && value <= Number.MAX_SAFE_INTEGER) return Math.ceil(value);
  throw invalid(name, 'a finite number of at least 0', value);
}

export function priorityOf(priority: unknown): Priority {
  if (priority === undefined) return 'normal';
  return PRIORITIES.includes(priority as Priority) ? (priority as Priority) : oneOf('priority', priority, PRIORITIES);
}

export function weightOf(weight: unknown = 1): number {
  if (typeof weight === 'number' && weight > 0 && weight < Infinity) return weight;
  throw invalid('weight', 'a finite number above 0', weight);
}

/** Throws if the call's priority, weight, provider or size is not valid. `path` comes before a size's name in the error. */
export function checkCall(call: Call, path = ''): void {
  priorityOf(call.priority);
  weightOf(call.weight);
  providerOf(call.provider);
  quantity(`${path}inputTokens`, call.inputTokens);
  quantity(`${path}maxOutputTokens`, call.maxOutputTokens);
}
