import { createRequire } from 'node:module';
import type * as Tiktoken from 'tiktoken';

export type Encoding = 'o200k_base' | 'cl100k_base';

/** Counts the tokens of a text. Special-token text is ordinary text to it. */
export type Encoder = (text: string) => number;

/** Loads tiktoken, which takes a few hundred milliseconds and is why it is not a plain import. */
export function loadEncoder(encoding: Encoding): Encoder {
  const tiktoken: typeof Tiktoken = createRequire(import.meta.url)('tiktoken');
  const tokenizer = tiktoken.get_encoding(encoding);
  return (text) => tokenizer.encode_ordinary(text).length;
}
