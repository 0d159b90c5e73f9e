import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import type * as Tiktoken from 'tiktoken/lite';

export type Encoding = 'o200k_base' | 'cl100k_base';

/** Counts the tokens of one piece. Special-token text is ordinary text to it. */
export type Encoder = (piece: string) => number;

/** Pieces are already cut where tiktoken's own pattern would cut them, and matching that again took most of its time. */
const WHOLE_PIECE = '(?s).+';

/** Loads tiktoken, which takes a few hundred milliseconds and is why it is not a plain import. */
export function loadEncoder(encoding: Encoding): Encoder {
  const require = createRequire(import.meta.url);
  const tiktoken: typeof Tiktoken = require('tiktoken/lite');
  const { bpe_ranks } = JSON.parse(readFileSync(require.resolve(`tiktoken/encoders/${encoding}.json`), 'utf8'));
  const tokenizer = new tiktoken.Tiktoken(bpe_ranks, {}, WHOLE_PIECE);
  return (piece) => tokenizer.encode_ordinary(piece).length;
}
