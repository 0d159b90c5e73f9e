import { hash } from 'node:crypto';
import { copyOf } from './copy.js';

const MAX_LENGTH = 128;
const DIGEST_START = 'sha256:';

export function digestOf(text: string): string {
  return DIGEST_START + hash('sha256', text, 'base64url');
}

export function isDigest(text: string): boolean {
  return text.startsWith(DIGEST_START);
}

/** The same digest for a text and for its digest, so that it stays the same if a key comes to be hashed later. */
export function asDigest(text: string): string {
  return isDigest(text) ? text : digestOf(text);
}

/** The name that text goes by in stores and caches. That of long text is its digest. */
export function nameOf(text: string): string {
  return text.length <= MAX_LENGTH ? text : digestOf(text);
}

/** The name of a client's text, for keeping. */
export function shorten(text: string): string {
  return copyOf(nameOf(text));
}
