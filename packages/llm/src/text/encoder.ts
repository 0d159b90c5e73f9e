import { createRequire } from 'node:module';
import type * as Tiktoken from 'tiktoken';

export type Encoding = 'o200k_base' | 'cl100k_base';

/** Counts the tokens of each piece. */
export type Encoder = (pieces: readonly string[]) => number[];

/** No piece can contain it, since pieces end where a letter meets a symbol. */
const SEPARATOR = '<|endoftext|>';

/** Loads tiktoken, which takes a few hundred milliseconds and is why it is not a plain import. */
export function loadEncoder(encoding: Encoding): Encoder {
  const tiktoken: typeof Tiktoken = createRequire(import.meta.url)('tiktoken');
  const tokenizer = tiktoken.get_encoding(encoding);
  const encode = (text: string): Uint32Array => tokenizer.encode(text, [SEPARATOR], []);
  const [separatorToken] = encode(SEPARATOR);

  // One trip into WebAssembly for all the pieces.
  return (pieces) => {
    const counts: number[] = [];
    let count = 0;
    for (const token of encode(pieces.join(SEPARATOR))) {
      if (token === separatorToken) {
        counts.push(count);
        count = 0;
      } else {
        count++;
      }
    }
    counts.push(count);
    return counts;
  };
}
