import { Stream } from 'node:stream';
import type { MaybePromise } from '@tokenweir/common';
import { isObject } from '@tokenweir/llm';
import {
  asShared,
  binaryTokens,
  fromBytes,
  fromPeeked,
  fromText,
  isForm,
  NO_BODY,
  unreadBody,
} from '../body/content.js';
import type { BodyReading } from '../body/reading.js';
import type { Body } from '../exchange.js';
import { peek } from './peek.js';
import type { RawRequest } from './raw.js';

function hasBody(request: RawRequest): boolean {
  const { 'content-length': length, 'transfer-encoding': encoding } = request.headers;
  if (length !== undefined) return Number(length) > 0;
  return 'stream' in request ? !request.stream.endAfterHeaders : encoding !== undefined;
}

/** The body that a parser left as `parsed`, or else a copy of the one still to be read. */
export function bodyOf(request: RawRequest, parsed: unknown, reading: BodyReading): MaybePromise<Body> {
  const length = Number(request.headers['content-length']) || 0;
  const type = request.headers['content-type'] ?? '';
  if (typeof parsed === 'string') return fromText(parsed, Math.max(length, parsed.length));
  if (Buffer.isBuffer(parsed)) return fromBytes(type, parsed, parsed.length);
  if (parsed !== undefined && parsed !== null && !(parsed instanceof Stream) && !isEmpty(parsed)) {
    // A parser of forms keeps their files elsewhere.
    return {
      content: parsed,
      upload: isForm(type) ? { bytes: length } : undefined,
      uncountedTokens: isForm(type) ? binaryTokens(length) : 0,
      bytes: length,
      isShared: !Object.isFrozen(parsed),
    };
  }
  // Some parsers leave `{}` for a body that they did not read.
  if (!hasBody(request)) return NO_BODY;
  const headers = { type, length, encoding: request.headers['content-encoding'] };
  if (request.readableDidRead || request.readableEnded) return unreadBody(headers);
  return reading
    .copy((copy) => peek(request, copy))
    .then(async (peeked) => {
      const body = await fromPeeked(headers, peeked, reading);
      // A stream that has been told to decode holds strings, which cannot be written over.
      return request.readableEncoding ? body : asShared(body);
    });
}

function isEmpty(value: unknown): boolean {
  if (!isObject(value)) return false;
  for (const _name in value) return false;
  return true;
}
