import type { JsonObject } from '../json.js';
import type { Tally } from '../tally.js';
import type { Usage } from '../usage.js';

/** The output tokens held for a reply whose request states no cap. */
export const DEFAULT_OUTPUT_TOKENS = 1024;

/** One wire format: how to recognise its requests, what they cost, and how its responses report usage. */
export interface Format {
  readonly name: string;
  /** Matches the URL paths at which providers serve it. */
  readonly path: RegExp;
  /** Whether `body` has this format's input. */
  accepts(body: JsonObject): boolean;
  tallyInput(body: JsonObject, tally: Tally): void;
  /** The most output the request allows, over all its replies. */
  outputCap(body: JsonObject): number | undefined;
  /** The usage known after one response document (a body, or a stream event), or `undefined` if it reports none. */
  readUsage(document: JsonObject, earlier: Usage | undefined): Usage | undefined;
  /** Adds the output that one response document carries, and says whether the document is in this format. */
  tallyOutput(document: JsonObject, tally: Tally): boolean;
}
