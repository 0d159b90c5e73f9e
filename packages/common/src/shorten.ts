import { hash } from 'node:crypto';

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

/** Long text becomes its digest, so that a client cannot make the state that is kept about it large. */
export function shorten(text: string): string {
  return text.length <= MAX_LENGTH ? text : digestOf(text);
}
