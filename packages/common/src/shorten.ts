import { hash } from 'node:crypto';

const MAX_LENGTH = 128;

/** Long text becomes its digest, so that a client cannot make the state that is kept about it large. */
export function shorten(text: string): string {
  return text.length <= MAX_LENGTH ? text : `sha256:${hash('sha256', text, 'base64url')}`;
}
