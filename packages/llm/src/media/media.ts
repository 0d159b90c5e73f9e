import type { ModelFacts } from '../models.js';
import { secondsOf } from './duration.js';
import { DEAREST, dimensionsOf, imageTokens } from './image.js';
import { type PdfBudget, pdfSizeOf } from './pdf.js';

export type MediaKind = 'image' | 'audio' | 'video' | 'file';

export interface Media {
  /** What the request says it is. The bytes have the last word. */
  readonly kind: MediaKind;
  /** Base64, or a data URL. Anything else, such as a link or a file id, is input that the body does not show. */
  readonly source: unknown;
  readonly isLowDetail?: boolean;
}

/** Tokens, or text to count. For media that cannot be seen, `tokens` is a guess and `mostTokens` its upper bound. */
export type MediaCost = { readonly tokens: number; readonly mostTokens?: number } | { readonly text: string };

/** Later items of one request are judged by their size alone. */
const MAX_OPENED = 100;
/** An image's dimensions come early, though after a JPEG's metadata. */
const IMAGE_HEAD_LENGTH = 1024 * 1024;
const CHARACTERS_PER_TOKEN = 4;
/** For recordings whose length cannot be read: speech at 32 kbit/s, and video at 1 Mbit/s. */
export const BYTES_PER_SECOND: Readonly<Record<'audio' | 'video', number>> = { audio: 4000, video: 125_000 };
const UNSEEN_SECONDS = 60;
const UNSEEN_FILE_TOKENS = 2000;

const DATA_URL = /^\s*data:([^,]{0,200}),/i;
const BASE64 = /^[\w+/=\r\n-]*$/;
const IMAGE = /^(\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP)/s;
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what tells binary data from text
const NOT_TEXT = /[\0-\x08\x0e-\x1a\ufffd]/g;

export function kindOf(mimeType: unknown): MediaKind {
  const kind = typeof mimeType === 'string' ? mimeType.slice(0, 5).toLowerCase() : '';
  return kind === 'image' || kind === 'audio' || kind === 'video' ? kind : 'file';
}

function isText(head: Buffer, kind: MediaKind): boolean {
  const text = head.toString();
  if ((text.match(NOT_TEXT)?.length ?? 0) > text.length / 20) return false;
  // One unbroken run of ASCII in the place of an image is filler, which no model would read.
  return kind === 'file' || /[^!-~]/.test(text);
}

/** Prices the media of one request, within one bound on the work. */
export class MediaReader {
  readonly #facts: ModelFacts;
  readonly #budget: PdfBudget = { inflatedBytes: 192 * 1024 };
  #opened = 0;

  constructor(facts: ModelFacts) {
    this.#facts = facts;
  }

  costOf({ kind: statedKind, source, isLowDetail }: Media): MediaCost {
    if (typeof source !== 'string') return this.#unseen(statedKind, isLowDetail);
    const [prefix = '', label = ''] = DATA_URL.exec(source) ?? [];
    const data = source.slice(prefix.length);
    const kind = statedKind === 'file' ? kindOf(label) : statedKind;
    if (!prefix && source.length < 4096 && /^\w+:/.test(source)) return this.#unseen(kind, isLowDetail);
    if (!BASE64.test(data.slice(0, 256)) || (prefix && !/base64/i.test(label))) return { text: data };

    const length = Math.floor((data.length * 3) / 4);
    if (this.#opened++ >= MAX_OPENED) return this.#bySize(kind, length, isLowDetail);
    const head = Buffer.from(data.slice(0, 1024), 'base64');
    const opening = head.toString('latin1');
    if (IMAGE.test(opening)) {
      const dimensions = dimensionsOf(head) ?? dimensionsOf(Buffer.from(data.slice(0, IMAGE_HEAD_LENGTH), 'base64'));
      return { tokens: imageTokens(this.#facts.image, dimensions, isLowDetail) };
    }
    if (opening.includes('%PDF-')) return { tokens: this.#pdfTokens(Buffer.from(data, 'base64')) };
    if (isText(head, kind)) return { text: Buffer.from(data, 'base64').toString() };
    const seconds = kind === 'image' ? undefined : secondsOf(Buffer.from(data, 'base64'));
    return seconds === undefined ? this.#bySize(kind, length, isLowDetail) : { tokens: this.#played(kind, seconds) };
  }

  #pdfTokens(bytes: Buffer): number {
    const { pdfPage, readsPdfText, textRatio } = this.#facts;
    const { pages, characters } = pdfSizeOf(bytes, this.#budget);
    return pages * pdfPage + (readsPdfText ? (characters / CHARACTERS_PER_TOKEN) * textRatio : 0);
  }

  #played(kind: MediaKind, seconds: number): number {
    return seconds * (kind === 'video' ? this.#facts.videoPerSecond : this.#facts.audioPerSecond);
  }

  #bySize(kind: MediaKind, bytes: number, isLowDetail: boolean | undefined): MediaCost {
    if (kind === 'image') return this.#unseen(kind, isLowDetail);
    if (kind === 'file') return { tokens: bytes / CHARACTERS_PER_TOKEN };
    return { tokens: this.#played(kind, bytes / BYTES_PER_SECOND[kind]) };
  }

  #unseen(kind: MediaKind, isLowDetail: boolean | undefined): MediaCost {
    if (kind !== 'image') {
      return {
        tokens: kind === 'file' ? UNSEEN_FILE_TOKENS : this.#played(kind, UNSEEN_SECONDS),
        mostTokens: Infinity,
      };
    }
    const { image } = this.#facts;
    return { tokens: imageTokens(image, undefined, isLowDetail), mostTokens: imageTokens(image, DEAREST, isLowDetail) };
  }
}
