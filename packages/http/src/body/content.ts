/** Makes what it can of a request body's bytes, whatever server they came from. */

import { isUtf8 } from 'node:buffer';
import { copyOf } from '@tokenweir/common';
import { BodyLimitError, BYTES_PER_TOKEN, checkJsonShape, isObject, parseJson, UNREADABLE_MODEL } from '@tokenweir/llm';
import { readForm } from '@tokenweir/wire';
import type { Body } from '../exchange.js';
import { decodeAs } from './charset.js';
import { decompress } from './compression.js';
import type { Peeked } from './copy.js';
import type { BodyReading } from './reading.js';

/** What a request's headers say of its body. */
export interface BodyHeaders {
  readonly type: string;
  readonly encoding: string | undefined;
  /** It is 0 if none is stated. */
  readonly length: number;
}

export const NO_BODY: Body = { content: undefined, uncountedTokens: 0, bytes: 0 };

/** This is about the rate of compressed speech, and of a photograph. */
const BINARY_BYTES_PER_TOKEN = 500;
/** This is assumed for a body that something else consumed, if the client did not state its length. */
const UNKNOWN_BODY_TOKENS = 1000;

/** Only the beginning of a form's field can be a setting, such as `n`. */
const MAX_SETTING_LENGTH = 64;

/** What bytes that are not UTF-8 decode to. */
const REPLACEMENT = 0xfffd;
/** Text in Latin-1 has fewer bytes than this that are not UTF-8, and random bytes have more. */
const MAX_INVALID_SHARE = 0.3;
/** Text in UTF-32 is up to three quarters NUL. */
const MAX_NUL_SHARE = 0.8;

const TEXT_TYPE = /^text\/|^application\/[^;]*(?:json|urlencoded)/i;
const STARTS_AS_JSON = /^\s*[{[]/;
/** A field's name can be written with escapes. */
const MAY_NAME_MODEL = /model|\\u/;

/** What a parsed value or key may take up, beyond its text. Objects with a number for a key come close to this. */
const BYTES_PER_PART = 128;

/** One character beyond Latin-1, even as an escape, makes V8 keep a whole string at two bytes a character. */
function weightOf(text: string, bytes: number): number {
  const isNarrow = text.length === bytes && !text.includes('\\u');
  return text.length * (isNarrow ? 1 : 2);
}

/** JSON is weighed before it is parsed, since parsing can take twenty times its size. */
export function fromText(text: string, bytes: number, uncountedTokens = 0, reading?: BodyReading): Body {
  const isJson = STARTS_AS_JSON.test(text);
  const parts = isJson ? checkJsonShape(text) : 0;
  reading?.weigh(weightOf(text, bytes) + parts * BYTES_PER_PART);
  const parsed = isJson ? parseJson(text.trimStart()) : undefined;
  const isUnreadable = parsed === undefined && isJson && MAY_NAME_MODEL.test(text);
  const content = isUnreadable ? { model: UNREADABLE_MODEL, texts: [text] } : (parsed ?? (text || undefined));
  return { content, uncountedTokens, bytes };
}

/** Whether more than `share` of the text is the character `code`. */
function isRichIn(text: string, code: number, share: number): boolean {
  let allowed = text.length * share;
  for (let index = 0; index < text.length && allowed >= 0; index++) if (text.charCodeAt(index) === code) allowed--;
  return allowed < 0;
}

/** Gives the bytes as text, or `undefined` if they are not text. */
function decode(bytes: Buffer, contentType = ''): string | undefined {
  const hasNul = bytes.includes(0);
  const isValid = isUtf8(bytes);
  if (isValid && !hasNul) return bytes.toString();
  const charset = /charset="?([\w-]+)/i.exec(contentType)?.[1];
  const decoded = charset === undefined ? undefined : decodeAs(charset, bytes);
  if (decoded !== undefined) return decoded;
  if (hasNul && !isValid) return undefined;
  const text = bytes.toString();
  // A lenient parser reads these whatever bytes they hold.
  if (TEXT_TYPE.test(contentType) || STARTS_AS_JSON.test(text)) return text;
  const isBinary = hasNul ? isRichIn(text, 0, MAX_NUL_SHARE) : isRichIn(text, REPLACEMENT, MAX_INVALID_SHARE);
  return isBinary ? undefined : text;
}

export const binaryTokens = (bytes: number): number => Math.ceil(bytes / BINARY_BYTES_PER_TOKEN);

/** `bytes` may be only the first part of a body of `length` bytes. */
export function fromBytes(contentType: string, bytes: Buffer, length: number, reading?: BodyReading): Body {
  const text = decode(bytes, contentType);
  if (text === undefined) return { content: undefined, uncountedTokens: binaryTokens(length), bytes: bytes.length };
  return fromText(text, bytes.length, Math.ceil(Math.max(length - bytes.length, 0) / BYTES_PER_TOKEN), reading);
}

export const isForm = (contentType: string): boolean => /^multipart\/form-data;.*boundary=[^;\s]/i.test(contentType);

/** What is not text, or was not read, is judged by its size. */
async function fromForm(contentType: string, bytes: Buffer, length: number, reading: BodyReading): Promise<Body> {
  const { fields, files } = await readForm(bytes, contentType);
  const model = fields.findLast(([name]) => name === 'model')?.[1];
  const parts = [...fields.filter(([name]) => name !== 'model').map(([, value]) => Buffer.from(value)), ...files];
  if (model === undefined && parts.length === 0) return fromBytes(contentType, bytes, length, reading);
  const texts = parts.map((part) => decode(part));
  reading.weigh(texts.reduce((sum, text = '', index) => sum + weightOf(text, parts[index]!.length), 0));
  const binaryBytes = parts.reduce((sum, part, index) => sum + (texts[index] === undefined ? part.length : 0), 0);
  return {
    content: { model, texts },
    upload: {
      bytes: length,
      fields: Object.fromEntries(fields.map(([name, value]) => [name, copyOf(value.slice(0, MAX_SETTING_LENGTH))])),
      file: bytes.length < length ? undefined : files[0],
    },
    uncountedTokens: binaryTokens(binaryBytes + length - bytes.length),
    bytes: bytes.length,
  };
}

function mayBeJson(bytes: Buffer, contentType: string): boolean {
  const beginning = decode(bytes.subarray(0, 1024), contentType);
  return beginning !== undefined && STARTS_AS_JSON.test(beginning.trimStart() || '{');
}

/** A body from a copy of its bytes, which may be compressed. */
export async function fromPeeked(
  { type, encoding, length }: BodyHeaders,
  peeked: Peeked,
  reading: BodyReading,
): Promise<Body> {
  const { bytes, isWhole } = (await decompress(peeked.bytes, encoding, reading)) ?? peeked;
  // Part of a JSON body may not show its model or its cap. Other bodies, such as uploads, are judged by their size.
  if (!isWhole && mayBeJson(bytes, type)) {
    throw new BodyLimitError(`The request body is larger than ${reading.maxBytes} bytes.`);
  }
  const wholeLength = Math.max(length, bytes.length);
  const body = isForm(type)
    ? await fromForm(type, bytes, wholeLength, reading)
    : fromBytes(type, bytes, wholeLength, reading);
  return isWhole ? Object.assign(body, { raw: bytes }) : body;
}

/** Marks a body that can be changed, for a server that can give its handler other bytes. */
export function asShared(body: Body): Body {
  const isJson = isObject(body.content) && !body.upload && body.content.model !== UNREADABLE_MODEL;
  return isJson ? Object.assign(body, { isShared: true }) : body;
}

/** A body that something else has consumed is judged by its size. */
export function unreadBody({ type, length }: BodyHeaders): Body {
  const uncountedTokens = length > 0 ? Math.ceil(length / BYTES_PER_TOKEN) : UNKNOWN_BODY_TOKENS;
  return { content: undefined, uncountedTokens, bytes: length, upload: isForm(type) ? { bytes: length } : undefined };
}
