import { canonicalModel } from './model-name.js';
import type { Encoding } from './text/encoder.js';

/** The parts of a request to which providers add tokens of their own. */
export const PARTS = [
  'request',
  'message',
  /** Once, if there are tools. */
  'toolPrompt',
  /** Once more in Chat Completions, and for each list of tools that is added or deferred. */
  'extraToolPrompt',
  'forcedTool',
  'tool',
  /** Each property of a tool's parameters. */
  'property',
  /** Each other keyword in them. */
  'keyword',
  /** Each tool call, and each result. */
  'toolUse',
  /** Once, if the output has a schema. */
  'schemaPrompt',
  'schemaKeyword',
  'thinking',
] as const;

export type Part = (typeof PARTS)[number];

/** How a model turns an image into tokens. */
export type ImageRule =
  | { readonly kind: 'tiles'; readonly base: number; readonly perTile: number }
  | { readonly kind: 'patches'; readonly side: number; readonly most: number; readonly perPatch: number }
  | { readonly kind: 'flat'; readonly tokens: number };

export interface ModelFacts {
  readonly family: string;
  /** Text is counted in this encoding, and multiplied by `textRatio`. */
  readonly encoding: Encoding;
  readonly textRatio: number;
  /** Whether each digit is a token, and how many more tokens than in tiktoken a letter of an Indic script is. */
  readonly splitsDigits?: boolean;
  readonly perIndicLetter?: number;
  /** Whether the thinking of earlier turns is taken out of the prompt. */
  readonly dropsThinking?: boolean;
  /** Tokens for each part. `npm run bench:fit` derives these and `textRatio` from recorded traffic. */
  readonly overhead: Readonly<Partial<Record<Part, number>>>;
  readonly image: ImageRule;
  /** A PDF costs `pdfPage` for each page, plus its text where `readsPdfText`. */
  readonly pdfPage: number;
  readonly readsPdfText: boolean;
  readonly audioPerSecond: number;
  readonly videoPerSecond: number;
}

const tiles = (base: number, perTile: number): ImageRule => ({ kind: 'tiles', base, perTile });
const patches = (side: number, most: number, perPatch = 1): ImageRule => ({ kind: 'patches', side, most, perPatch });
const flat = (tokens: number): ImageRule => ({ kind: 'flat', tokens });

const GPT_4O: ModelFacts = {
  family: 'gpt-4o',
  encoding: 'o200k_base',
  textRatio: 1,
  overhead: {
    request: 3,
    message: 4,
    toolPrompt: 14,
    tool: 0.7,
    property: 2.8,
    keyword: 1.4,
    toolUse: 5.7,
    schemaPrompt: 5.2,
    schemaKeyword: 3.3,
  },
  image: tiles(85, 170),
  pdfPage: 220,
  readsPdfText: true,
  audioPerSecond: 10,
  videoPerSecond: 300,
};
const GPT_4: ModelFacts = {
  ...GPT_4O,
  family: 'gpt-4',
  encoding: 'cl100k_base',
  overhead: { request: 3, message: 4, toolPrompt: 16, forcedTool: 0.6, tool: 10, keyword: 1.1, toolUse: 3.5 },
};
const GPT_5: ModelFacts = {
  ...GPT_4O,
  family: 'gpt-5',
  overhead: {
    request: 2,
    message: 4,
    toolPrompt: 15,
    extraToolPrompt: 82,
    forcedTool: 1.5,
    tool: 3.2,
    property: 3.8,
    keyword: 0.8,
    toolUse: 6.2,
    schemaPrompt: 5.2,
    schemaKeyword: 3.3,
  },
  image: patches(32, 10_000, 1.2),
};
const EMBEDDING: ModelFacts = { ...GPT_4, family: 'embedding', overhead: {} };

const CLAUDE_3: ModelFacts = {
  ...GPT_4O,
  family: 'claude-3',
  encoding: 'cl100k_base',
  textRatio: 1.12,
  overhead: {
    request: 5.8,
    message: 1.5,
    toolPrompt: 332,
    tool: 8.2,
    keyword: 3.1,
    toolUse: 22,
    schemaPrompt: 150,
    thinking: 28,
  },
  image: patches(28, 1600),
  pdfPage: 1580,
  dropsThinking: true,
};
const CLAUDE_4_5: ModelFacts = {
  ...CLAUDE_3,
  family: 'claude-4.5',
  textRatio: 1.07,
  overhead: {
    request: 1.3,
    message: 5.3,
    toolPrompt: 485,
    forcedTool: 92,
    tool: 22,
    property: 3.1,
    keyword: 6.2,
    toolUse: 22,
    schemaPrompt: 116,
    schemaKeyword: 6.8,
    thinking: 28,
  },
};
const CLAUDE_5: ModelFacts = {
  ...CLAUDE_3,
  family: 'claude-5',
  dropsThinking: false,
  textRatio: 1.42,
  overhead: {
    request: 7,
    message: 1.5,
    toolPrompt: 302,
    extraToolPrompt: 76,
    forcedTool: 120,
    tool: 22,
    property: 0.7,
    keyword: 10,
    toolUse: 24,
    schemaPrompt: 195,
    schemaKeyword: 5,
  },
  image: patches(28, 4784),
};
const CLAUDE_4_7: ModelFacts = { ...CLAUDE_5, overhead: { ...CLAUDE_5.overhead, toolPrompt: 675 } };

const GEMINI_2: ModelFacts = {
  family: 'gemini-2',
  encoding: 'o200k_base',
  textRatio: 1.02,
  splitsDigits: true,
  overhead: { tool: 0.9, toolUse: 0.1 },
  image: flat(1290),
  pdfPage: 258,
  readsPdfText: false,
  audioPerSecond: 32,
  videoPerSecond: 295,
};
const GEMINI_2_5: ModelFacts = {
  ...GEMINI_2,
  family: 'gemini-2.5',
  textRatio: 1.06,
  overhead: { toolPrompt: 0.4, tool: 18, property: 8.3, keyword: 0.5, toolUse: 8 },
  image: flat(258),
};
const GEMINI_3: ModelFacts = {
  ...GEMINI_2_5,
  family: 'gemini-3',
  textRatio: 1.05,
  overhead: { message: 0.4, property: 7.8, keyword: 4.6, toolUse: 8 },
  image: flat(1120),
  pdfPage: 560,
  audioPerSecond: 25,
  videoPerSecond: 95,
};

/** Open-weight and other models behind compatible servers, whose chat templates print tools as JSON. */
const OPEN: ModelFacts = {
  ...GPT_5,
  family: 'open',
  textRatio: 1,
  overhead: {
    request: 3,
    message: 4,
    toolPrompt: 0.2,
    tool: 20,
    property: 5.8,
    keyword: 5.3,
    toolUse: 32,
    schemaPrompt: 2.3,
    schemaKeyword: 19,
  },
  image: patches(28, 4784),
};

/** An open model whose chat template adds text of its own, such as a system prompt or instructions for tools. */
function withTemplate(overhead: ModelFacts['overhead'], rest: Partial<ModelFacts> = {}): ModelFacts {
  return { ...OPEN, overhead: { ...OPEN.overhead, ...overhead }, ...rest };
}

/** By canonical name. The first match wins, so each vendor ends with its newest family, which unknown models get. */
const MODELS: readonly (readonly [RegExp, ModelFacts])[] = [
  [/^text-embedding/, EMBEDDING],
  [/^(ft:)?(gpt-3|gpt-4($|-)|davinci|babbage)/, GPT_4],
  [/^(ft:)?gpt-4o-mini/, { ...GPT_4O, image: tiles(2833, 5667) }],
  [/^(ft:)?(chat)?gpt-4o/, GPT_4O],
  [/^(ft:)?gpt-4\.1-mini/, { ...GPT_4O, image: patches(32, 1536, 1.62) }],
  [/^(ft:)?gpt-4\.1-nano/, { ...GPT_4O, image: patches(32, 1536, 2.46) }],
  [/^(ft:)?gpt-4/, GPT_4O],
  [/^o4-mini/, { ...GPT_5, image: patches(32, 1536, 1.72) }],
  [/^o[13]($|-)/, { ...GPT_5, image: tiles(75, 150) }],
  [/^gpt-5[\d.]*-(mini|nano)/, { ...GPT_5, image: patches(32, 1536, 1.2) }],
  [/^gpt-5(\.1)?($|-)/, { ...GPT_5, image: tiles(70, 140) }],
  [/gpt-oss/, withTemplate({ request: 65, tool: 10, property: 3, keyword: 1, toolUse: 10, schemaKeyword: 5 })],
  [/^(gpt|o\d)/, GPT_5],
  [/^claude-(opus-4\.5|.*4\.6)/, { ...CLAUDE_4_5, dropsThinking: false }],
  [/^claude-.*4\.5/, CLAUDE_4_5],
  [/^claude-([23]|instant|(opus|sonnet)-4(\.[01])?$|4-)/, CLAUDE_3],
  [/^claude-.*4\.7/, CLAUDE_4_7],
  [/^claude/, CLAUDE_5],
  [/^gemini-(1|2\.0)/, GEMINI_2],
  [/^gemini-2/, GEMINI_2_5],
  [/^gemini/, GEMINI_3],
  [/^deepseek-r1/, OPEN],
  [/deepseek/, withTemplate({ request: 0, toolPrompt: 220, toolUse: 20 }, { perIndicLetter: 0.25 })],
  [/qwen|qwq/, withTemplate({ toolPrompt: 85, toolUse: 15 }, { splitsDigits: true, perIndicLetter: 0.85 })],
  [/gemma/, withTemplate({}, { splitsDigits: true })],
  [/glm/, withTemplate({ toolPrompt: 85, toolUse: 10 })],
  [/llama-?3\.[1-3]/, withTemplate({ request: 31, toolPrompt: 90 }, { perIndicLetter: 0.3 })],
  [/[ix]tral|[ei]stral/, withTemplate({ toolUse: 8 }, { splitsDigits: true })],
  [/nova/, withTemplate({ request: 0, message: 0, toolPrompt: 350 }, { splitsDigits: true })],
  [/llama|kimi|grok|phi-|minimax|command|nemotron/, OPEN],
];

/** For a name that tells nothing, such as an Azure deployment's, by the format of the request. */
export const NEWEST: Record<'openai' | 'anthropic' | 'google' | 'embedding' | 'open', ModelFacts> = {
  openai: GPT_5,
  anthropic: CLAUDE_5,
  google: GEMINI_3,
  embedding: EMBEDDING,
  open: OPEN,
};

const found = new Map<string, ModelFacts | undefined>();

export function factsOf(model: string | undefined): ModelFacts | undefined {
  if (model === undefined) return undefined;
  const name = canonicalModel(model);
  if (!found.has(name)) {
    if (found.size >= 1000) found.clear();
    found.set(name, MODELS.find(([pattern]) => pattern.test(name))?.[1]);
  }
  return found.get(name);
}

/** Whether the model's overheads come from recordings of its own family, so that its estimates are usually close. */
export function isFitted(model: string | undefined): boolean {
  return (factsOf(model) ?? OPEN).family !== OPEN.family;
}
