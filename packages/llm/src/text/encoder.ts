import { inflateSync } from 'node:zlib';
import { asBuffer, processWide } from '@tokenweir/common';
import { loadRanks, loadTiktoken, loadTiktokenWasm } from '@tokenweir/lazy';

export type Encoding = 'o200k_base' | 'cl100k_base';

export interface Encoder {
  /** Counts the tokens of one piece. Special-token text is ordinary text to it. */
  count(piece: string): number;
  /** The text of every token, rarest first, each followed by a NUL. Bytes that are only part of a character are U+FFFD. */
  vocabulary(): string;
}

/** The ordinary tokens have the ranks below these. */
const TOKEN_COUNTS: Record<Encoding, number> = { o200k_base: 199_998, cl100k_base: 100_256 };

/** Pieces are already cut where tiktoken's own pattern would cut them, and matching that again took most of its time. */
const WHOLE_PIECE = '(?s).+';

type Tiktoken = ReturnType<typeof loadTiktoken>;

/** The JavaScript side of tiktoken's WebAssembly, as wasm-bindgen writes it. */
interface Bindings extends Pick<Tiktoken, 'Tiktoken'> {
  __wbg_set_wasm(exports: unknown): void;
}

/** Node's types leave this global out. */
declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object;
  Instance: new (module: object, imports: object) => { exports: unknown };
};

const started = processWide<{ bindings?: Bindings }>('tiktoken', {});

/** tiktoken's own loader reads its WebAssembly from a file, which a bundle does not have. */
function startTiktoken(): Bindings {
  const bindings = loadTiktoken() as Tiktoken & Bindings;
  const module = new WebAssembly.Module(inflateSync(Buffer.from(loadTiktokenWasm(), 'base64')));
  bindings.__wbg_set_wasm(new WebAssembly.Instance(module, { './tiktoken_bg.js': bindings }).exports);
  return bindings;
}

/** Loads tiktoken, which takes a few hundred milliseconds and is why it is not a plain import. */
export function loadEncoder(encoding: Encoding): Encoder {
  started.bindings ??= startTiktoken();
  const tokenizer = new started.bindings.Tiktoken(loadRanks(encoding).bpe_ranks, {}, WHOLE_PIECE);
  return {
    count: (piece) => tokenizer.encode_ordinary(piece).length,
    vocabulary() {
      const size = TOKEN_COUNTS[encoding];
      const ranks = new Uint32Array(2 * size).fill(tokenizer.encode_ordinary('\0')[0]!);
      for (let index = 0; index < size; index++) ranks[2 * index] = size - 1 - index;
      return asBuffer(tokenizer.decode(ranks)).toString();
    },
  };
}
