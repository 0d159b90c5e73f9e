import { items } from '../json.js';
import { NEWEST } from '../models.js';
import type { Format } from './format.js';

/** Cohere bills one search for each query with up to this many documents. */
const DOCUMENTS_PER_SEARCH = 100;

/** Cohere, Voyage, Jina and others take this one request. Some bill it by the search, and some by the token. */
export const rerank: Format = {
  name: 'rerank',
  inputFields: new Set(['query', 'documents', 'texts']),
  defaultFacts: NEWEST.embedding,

  tallyInput({ query, documents, texts }, tally) {
    // The model reads the query again with each document.
    for (const document of items(documents ?? texts)) {
      if (typeof query === 'string') tally.tokens += query.length / 4;
      tally.strings(document);
    }
  },

  units: ({ documents, texts }) => ({
    rerankSearches: Math.max(Math.ceil(items(documents ?? texts).length / DOCUMENTS_PER_SEARCH), 1),
  }),
};
