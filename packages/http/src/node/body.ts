import { isUtf8 } from 'node:buffer';
import { createRequire } from 'node:module';
import { Stream } from 'node:stream';
import type { MaybePromise } from '@tokenweir/common';
import { BodyLimitError, BYTES_PER_TOKEN, isObject, parseJson, UNREADABLE_MODEL } from '@tokenweir/llm';
import type Iconv from 'iconv-lite';
import type { Body } from '../exchange.js';
import { decompress } from './compression.js';
import { readForm } from './form.js';
import { peek } from './peek.js';
import type { RawRequest } from './raw.js';

const NO_BODY: Body = { content: undefined, uncountedTokens: 0, bytes: 0 };

/** This is about the rate of compressed speech, and of a photograph. */
const BINARY_BYTES_PER_TOKEN = 500;
/** This is assumed for a body that something else consumed, if the client did not state its length. */
const UNKNOWN_BODY_TOKENS = 1000;

const STARTS_AS_JSON = /^\s*[{[]/;
/** A field's name can be written with escapes. */
const MAY_NAME_MODEL = /model|\\u/;

function hasBody(request: RawRequest): boolean {
  const { 'content-length': length, 'transfer-encoding': encoding } = request.headers;
  if (length !== undefined) return Number(length) > 0;
  return 'stream' in request ? !request.stream.endAfterHeaders : encoding !== undefined;
}

function fromText(text: string, bytes: number): Body {
  const parsed = STARTS_AS_JSON.test(text) ? parseJson(text.trimStart()) : undefined;
  const isUnreadable = parsed === undefined && STARTS_AS_JSON.test(text) && MAY_NAME_MODEL.test(text);
  const content = isUnreadable ? { model: UNREADABLE_MODEL, texts: [text] } : (parsed ?? (text || undefined));
  return { content, uncountedTokens: 0, bytes };
}

/** The library is loaded only for a body that is not in UTF-8. */
const iconv = (): typeof Iconv => createRequire(import.meta.url)('iconv-lite');

/** Gives the bytes as text, or `undefined` if they are not text. */
function decode(bytes: Buffer, contentType = ''): string | undefined {
  const hasNul = bytes.includes(0);
  const isValid = isUtf8(bytes);
  if (isValid && !hasNul) return bytes.toString();
  const charset = /charset="?([\w-]+)/i.exec(contentType)?.[1];
  if (charset && iconv().encodingExists(charset)) return iconv().decode(bytes, charset);
  return hasNul && !isValid ? undefined : bytes.toString();
}

const binaryTokens = (bytes: number): number => Math.ceil(bytes / BINARY_BYTES_PER_TOKEN);

/** `bytes` may be only the first part of a body of `length` bytes. */
function fromBytes(request: RawRequest, bytes: Buffer, length: number): Body {
  const text = decode(bytes, request.headers['content-type']);
  if (text === undefined) return { content: undefined, uncountedTokens: binaryTokens(length), bytes: bytes.length };
  const body = fromText(text, bytes.length);
  return { ...body, uncountedTokens: Math.ceil(Math.max(length - bytes.length, 0) / BYTES_PER_TOKEN) };
}

const isForm = ({ headers }: RawRequest): boolean =>
  /^multipart\/form-data;.*boundary=[^;\s]/i.test(headers['content-type'] ?? '');

/** What is not text, or was not read, is judged by its size. */
async function fromForm(request: RawRequest, bytes: Buffer, length: number): Promise<Body> {
  const { model, fields, parts, fileIndex } = await readForm(bytes, request.headers['content-type']!);
  if (model === undefined && parts.length === 0) return fromBytes(request, bytes, length);
  const texts = parts.map((part) => decode(part));
  const binaryBytes = parts.reduce((sum, part, index) => sum + (texts[index] === undefined ? part.length : 0), 0);
  return {
    content: { model, texts },
    upload: {
      bytes: length,
      fields,
      file: bytes.length < length ? undefined : parts[fileIndex ?? -1],
    },
    uncountedTokens: binaryTokens(binaryBytes + length - bytes.length),
    bytes: bytes.length,
  };
}

async function fromStream(request: RawRequest, statedLength: number, maxBytes: number): Promise<Body> {
  const peeked = await peek(request, maxBytes);
  const { bytes, isWhole } = (await decompress(peeked.bytes, request.headers['content-encoding'], maxBytes)) ?? peeked;
  // Part of a JSON body may not show its model or its cap. Other bodies, such as uploads, are judged by their size.
  if (!isWhole && STARTS_AS_JSON.test(bytes.toString('utf8', 0, 1024).trimStart() || '{')) {
    throw new BodyLimitError(`The request body is larger than ${maxBytes} bytes.`);
  }
  return (isForm(request) ? fromForm : fromBytes)(request, bytes, Math.max(statedLength, bytes.length));
}

/** The body that a parser left as `parsed`, or else a copy of the one still to be read. */
export function bodyOf(request: RawRequest, parsed: unknown, maxBytes: number): MaybePromise<Body> {
  const length = Number(request.headers['content-length']) || 0;
  if (typeof parsed === 'string') return fromText(parsed, Math.max(length, parsed.length));
  if (Buffer.isBuffer(parsed)) return fromBytes(request, parsed, parsed.length);
  if (parsed !== undefined && parsed !== null && !(parsed instanceof Stream) && !isEmpty(parsed)) {
    // A parser of forms keeps their files elsewhere.
    return {
      content: parsed,
      upload: isForm(request) ? { bytes: length } : undefined,
      uncountedTokens: isForm(request) ? binaryTokens(length) : 0,
      bytes: length,
      isShared: !Object.isFrozen(parsed),
    };
  }
  // Some parsers leave `{}` for a body that they did not read.
  if (!hasBody(request)) return NO_BODY;
  if (!request.readableDidRead && !request.readableEnded) return fromStream(request, length, maxBytes);
  const uncountedTokens = length > 0 ? Math.ceil(length / BYTES_PER_TOKEN) : UNKNOWN_BODY_TOKENS;
  return {
    content: undefined,
    uncountedTokens,
    bytes: length,
    upload: isForm(request) ? { bytes: length } : undefined,
  };
}

function isEmpty(value: unknown): boolean {
  if (!isObject(value)) return false;
  for (const _name in value) return false;
  return true;
}
