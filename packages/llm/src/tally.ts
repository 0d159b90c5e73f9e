import { deeper } from './body-limits.js';
import { isObject } from './json.js';
import { type Media, MediaReader } from './media/media.js';
import type { ModelFacts, Part } from './models.js';

/** Tokens for input that the body refers to but does not show. */
const ALLOWANCES = { storedContext: 2000, builtInTool: 2000, hostedTool: 2000, webSearch: 8000 };

/** Encrypted reasoning is base64, and stands for about one token in this many characters. */
const ENCRYPTED_CHARACTERS_PER_TOKEN = 8;

/** Gathers the input of one request, so that its text is counted together, within one bound on the work. */
export class Tally {
  readonly facts: ModelFacts;
  readonly texts: string[] = [];
  /** How many there are of each part. */
  readonly parts: Record<Part, number> = {
    request: 0,
    message: 0,
    toolPrompt: 0,
    extraToolPrompt: 0,
    forcedTool: 0,
    tool: 0,
    property: 0,
    keyword: 0,
    toolUse: 0,
    schemaPrompt: 0,
    schemaKeyword: 0,
    thinking: 0,
  };
  /** Tokens known without counting text. */
  tokens = 0;
  /** The part of `tokens` that is an allowance for unseen input. */
  guessedTokens = 0;
  /** How much larger than its allowances the unseen input can be. It is `Infinity` if only the model's context bounds it. */
  excessTokens = 0;
  /** The id of the stored response or cache that it continues. That input is not in `excessTokens`. */
  storedId: string | undefined;
  /** The names of deferred tools that the conversation has loaded. */
  loadedTools: Set<unknown> | undefined;
  /** The longest time for which it asks that its prompt be cached. */
  cacheWrite: '5m' | '1h' | undefined;
  #media: MediaReader | undefined;

  constructor(facts: ModelFacts) {
    this.facts = facts;
  }

  get hasMedia(): boolean {
    return this.#media !== undefined;
  }

  text(value: unknown): void {
    if (typeof value === 'string' && value !== '') this.texts.push(value);
  }

  /** Every string of at least `minLength` inside `value`. */
  strings(value: unknown, depth = 0, minLength = 1): void {
    if (typeof value === 'string') {
      if (value.length >= minLength) this.texts.push(value);
    } else if (Array.isArray(value)) {
      for (const item of value) this.strings(item, deeper(depth), minLength);
    } else if (isObject(value)) {
      for (const name in value) this.strings(value[name], deeper(depth), minLength);
    }
  }

  /** A value that the model sees as JSON, names and numbers included. */
  json(value: unknown, depth = 0): void {
    if (typeof value === 'string') {
      this.text(value);
    } else if (Array.isArray(value)) {
      this.tokens += value.length;
      for (const item of value) this.json(item, deeper(depth));
    } else if (isObject(value)) {
      for (const name in value) {
        this.tokens += 2;
        this.text(name);
        this.json(value[name], deeper(depth));
      }
    } else if (value !== undefined) {
      // Digits go in threes.
      this.tokens +=
        typeof value === 'number' ? (Number.isInteger(value) ? Math.log10(Math.abs(value) + 1) / 3 + 1 : 4) : 1;
    }
  }

  media(media: Media): void {
    this.#media ??= new MediaReader(this.facts);
    const cost = this.#media.costOf(media);
    if ('text' in cost) this.text(cost.text);
    else if (cost.mostTokens === undefined) this.tokens += cost.tokens;
    else this.#guess(cost.tokens, cost.mostTokens);
  }

  cacheControl(value: unknown): void {
    if (isObject(value) && this.cacheWrite !== '1h') this.cacheWrite = value.ttl === '1h' ? '1h' : '5m';
  }

  encrypted(value: unknown): void {
    if (typeof value === 'string') this.#guess(value.length / ENCRYPTED_CHARACTERS_PER_TOKEN);
  }

  allow(kind: keyof typeof ALLOWANCES): void {
    // A built-in tool runs in the client, so all that the provider adds is its definition.
    this.#guess(ALLOWANCES[kind], kind === 'builtInTool' ? ALLOWANCES[kind] : Infinity);
  }

  /** Allows for stored input that never changes, so that its size can be known from an earlier call. */
  continues(id: unknown): void {
    if (typeof id !== 'string' || id === '') return;
    this.storedId = id;
    this.#guess(ALLOWANCES.storedContext);
  }

  #guess(tokens: number, mostTokens = tokens): void {
    this.tokens += tokens;
    this.guessedTokens += tokens;
    this.excessTokens += mostTokens - tokens;
  }
}
