import type { Units } from './usage.js';

/** What is known of a call, beyond its estimate, that bears on what to hold and to charge for it. */
export interface Hints {
  /** The part of the input that is an allowance for what is unseen. It never makes a call too large. */
  readonly guessedTokens: number;
  /** How much larger than that allowance the unseen input can be. */
  readonly excessTokens: number;
  /** The id of the stored response or cache that it continues. */
  readonly storedId: string | undefined;
  /** How many replies share the output cap. */
  readonly replies: number;
  /** Input that is written to a cache costs more. */
  readonly cacheWrite: '5m' | '1h' | '12h' | undefined;
  /** What it asks for that is not billed by the token. */
  readonly units: Units | undefined;
  /** The service tier and region that it asks for, where those change the price. */
  readonly tier: string | undefined;
  readonly region: string | undefined;
  /** The share that its target's account takes off the list's prices. */
  readonly discount?: number;
  /** Calls of the same kind have estimates that err alike. It is `undefined` unless all the input is text that was counted. */
  readonly textKind: 'plain' | 'tools' | undefined;
  /** Whether it turns on thinking, of which a reply shows a summary at most. */
  readonly thinks: boolean;
  /** Whether its endpoint is one that providers do not bill for. */
  readonly isFree: boolean;
  /** Whether it stands for no call itself, and pays only for those that are seen or reported. It is then free too. */
  readonly isUnestimated: boolean;
  /** Whether it stands for work whose price is unknown. It is held at the fallback price, and never charged. */
  readonly isUnpriced: boolean;
  /** Whether a lower cap can be written into the request. */
  readonly canWriteCap: boolean;
  /** The smallest cap for each reply that the provider accepts beside the thinking that it asks for, or 0. */
  readonly thinkingCap: number;
  /** Whether only the client says which model it is for, on a route where the server may use another. */
  readonly isModelUnconfirmed: boolean;
  /** The canonical names of the models that it may run besides its own, such as its fallbacks. */
  readonly otherModels: readonly string[];
}

export const NO_HINTS: Hints = {
  guessedTokens: 0,
  excessTokens: 0,
  storedId: undefined,
  replies: 1,
  cacheWrite: undefined,
  units: undefined,
  tier: undefined,
  region: undefined,
  textKind: undefined,
  thinks: false,
  isFree: false,
  isUnestimated: false,
  isUnpriced: false,
  canWriteCap: false,
  thinkingCap: 0,
  isModelUnconfirmed: false,
  otherModels: [],
};

/** What is known of a call's size before it is made. */
export interface CallSize {
  model?: string;
  provider?: string;
  inputTokens?: number;
  maxOutputTokens?: number;
  hints?: Hints;
}
