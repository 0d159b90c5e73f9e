/** Keeps what bears on the bill from the members of a reply that are too long to keep whole. */

import { isHostedCall } from '../formats/openai-tools.js';
import { fields, type JsonObject, parseJson } from '../json.js';
import { OPEN_BRACKET } from '../json-text.js';
import { ObjectSplitter, type Summarize, type Summary } from './object-splitter.js';

/** What is kept of one member, in items and in characters. It is far more than any reply needs, and fits in a document. */
const MAX_ITEMS = 10_000;
const MAX_LENGTH = 512 * 1024;

/** What to keep of a member's object, or of each object in its list. */
interface Rule {
  /** An object without this text has nothing to keep, and is not parsed. */
  readonly marker: string;
  readonly keep: (item: JsonObject) => JsonObject | false;
  /** For the members of that object which are too long in their turn. */
  readonly inner?: Rules;
}

type Rules = Readonly<Record<string, Rule>>;

const EMBEDDING: Rule = { marker: '"statistics"', keep: ({ statistics }) => ({ statistics }) };
const GROUNDING: Rule = { marker: '"webSearchQueries"', keep: ({ webSearchQueries }) => ({ webSearchQueries }) };

/** The rule for objects of which only one member matters. */
function within(name: string, rule: Rule): Rule {
  return { marker: rule.marker, keep: (item) => ({ [name]: rule.keep(fields(item[name])) }), inner: { [name]: rule } };
}

/** By the name of a top-level member. */
const RULES: Rules = {
  // The Responses API bills for some calls of hosted tools, at a price that depends on the tool's settings.
  output: { marker: '_call"', keep: (item) => isHostedCall(item) && { type: item.type } },
  tools: {
    marker: '"type"',
    keep: ({ type, model, container, environment }) => type !== 'function' && { type, model, container, environment },
  },
  // Claude says here why a model declined.
  content: { marker: '"fallback"', keep: (block) => block.type === 'fallback' && block },
  // Vertex's embeddings and Titan's replies have a count in each item.
  predictions: within('embeddings', EMBEDDING),
  results: { marker: '"tokenCount"', keep: ({ tokenCount }) => ({ tokenCount }) },
  candidates: within('groundingMetadata', GROUNDING),
};

function summaryBy({ marker, keep, inner }: Rule): Summary {
  const kept: string[] = [];
  let length = 0;
  let isList: boolean | undefined;
  const splitter = new ObjectSplitter((json) => {
    const item = kept.length < MAX_ITEMS && json.includes(marker) && keep(fields(parseJson(json)));
    if (!item) return;
    const text = JSON.stringify(item);
    length += text.length;
    if (length <= MAX_LENGTH) kept.push(text);
  }, inner && summarizer(inner));
  return {
    write(bytes) {
      isList ??= bytes[0] === OPEN_BRACKET;
      splitter.write(bytes);
    },
    json: () => (isList ? `[${kept.join(',')}]` : (kept[0] ?? 'null')),
  };
}

function summarizer(rules: Rules): Summarize {
  return (name) => (Object.hasOwn(rules, name) ? summaryBy(rules[name]!) : undefined);
}

export const summarizeForBill: Summarize = summarizer(RULES);
