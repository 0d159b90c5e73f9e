import { countOf, type JsonObject } from '../json.js';
import type { ModelFacts } from '../models.js';
import type { Tally } from '../tally.js';
import type { ReportedUsage, Units, UsageReading } from '../usage.js';

/** The output tokens held for a reply whose request states no cap. */
export const DEFAULT_OUTPUT_TOKENS = 1024;

export interface OutputCap {
  /** For each reply. `undefined` if the request states none. */
  readonly tokens: number | undefined;
  readonly replies: number;
}

/** A file that came in a multipart form. */
export interface Upload {
  /** The size of the whole form, which stands in for a file that something else has read. */
  readonly bytes: number;
  readonly file?: Buffer | undefined;
  /** The beginning of each of the form's other fields. */
  readonly fields?: JsonObject | undefined;
}

/** One wire format: how to recognise its requests, what they cost, and how its responses report usage. */
export interface Format {
  readonly name: string;
  /** The top-level fields that `tallyInput` reads. */
  readonly inputFields: ReadonlySet<string>;
  /** For a model whose name tells nothing. */
  readonly defaultFacts: ModelFacts;
  /** Whether a body at its path is in this format. By default, one that has any of the `inputFields` is. */
  accepts?(body: JsonObject, upload: Upload | undefined): boolean;
  /** Whether `body` is in this format, where the path does not tell. */
  resembles?(body: JsonObject): boolean;
  /** The model, if the body does not have it in `model`. */
  modelOf?(body: JsonObject): string | undefined;
  /** The request header that names the model, and the one that is `true` for a stream, if the body says neither. */
  readonly modelHeader?: string;
  readonly streamHeader?: string;
  tallyInput(body: JsonObject, tally: Tally): void;
  /** What it asks for that is not billed by the token. */
  units?(body: JsonObject, model: string | undefined, upload: Upload | undefined): Units | undefined;
  /** A format without this makes no text. */
  outputCap?(body: JsonObject, model: string | undefined): OutputCap;
  /** Whether a request is a batch of others, which the provider runs later at its batch price. */
  readonly isBatch?: boolean;
  /** The requests in a batch. */
  requestsOf?(body: JsonObject): JsonObject[];
  /** The top-level fields that give each reply of `body` a cap of `tokens`, with any thinking budget fitted inside it. */
  withCap?(body: JsonObject, tokens: number, model: string | undefined): JsonObject;
  /** Whether a cap may be added for a model whose limits are not known. Elsewhere many models accept only a small one. */
  readonly capsAnyModel?: boolean;
  /** The smallest cap that the provider accepts beside the thinking that `body` asks for, or 0. */
  thinkingCap?(body: JsonObject): number;
  /** The usage known after one response document, which is a body or a stream event. */
  readUsage?(document: JsonObject, earlier: ReportedUsage | undefined): UsageReading;
  /** Adds the output that one response document carries, and says whether the document is in this format. */
  tallyOutput?(document: JsonObject, tally: Tally): boolean;
}

export const NO_OUTPUT: OutputCap = { tokens: 0, replies: 1 };

/** Thinking may take this share of a lowered cap, so that some is left for the answer. */
const THINKING_SHARE = 3 / 4;

/** `settings` with its thinking budget lowered to suit `cap`, but not below the `least` that the provider accepts. */
export function withThinkingBudget(settings: JsonObject, field: string, cap: number, least: number): JsonObject {
  const most = Math.max(Math.floor(cap * THINKING_SHARE), least);
  return (countOf(settings[field]) ?? 0) > most ? { ...settings, [field]: most } : settings;
}

/** The largest of the values that are positive counts, so that a bad one lowers nothing. */
export function largest(...values: unknown[]): number | undefined {
  let most = 0;
  for (const value of values) most = Math.max(most, countOf(value) ?? 0);
  return most || undefined;
}

/** The names of an output cap in one format. */
export interface CapFields {
  /** Those of the format's own API. */
  readonly standard: readonly string[];
  /** Those that only some servers read. The rest ignore them, so they can raise a cap but cannot set one. */
  readonly extra: readonly string[];
}

/** To llama.cpp and Ollama, a negative cap means none. */
const isUnbounded = (value: unknown): boolean => typeof value === 'number' && value < 0;

/** The cap that holds whichever of the fields a server reads. */
export function capIn(settings: JsonObject, { standard, extra }: CapFields): number | undefined {
  let most = 0;
  for (const name of standard) most = Math.max(most, countOf(settings[name]) ?? 0);
  if (most === 0) return undefined;
  for (const name of extra) {
    if (isUnbounded(settings[name])) return undefined;
    most = Math.max(most, countOf(settings[name]) ?? 0);
  }
  return most;
}

/** The fields that lower a cap, whichever of them a server reads. `usual` is written if no standard one is stated. */
export function loweredCaps(
  settings: JsonObject,
  { standard, extra }: CapFields,
  tokens: number,
  usual: string = standard[0]!,
): JsonObject {
  const written = [...standard, ...extra].filter((name) => largest(settings[name]) || isUnbounded(settings[name]));
  if (!standard.some((name) => largest(settings[name]))) written.push(usual);
  return Object.fromEntries(written.map((name) => [name, Math.min(largest(settings[name]) ?? tokens, tokens)]));
}
