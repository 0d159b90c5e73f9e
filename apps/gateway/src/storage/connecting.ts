/** What connecting to PostgreSQL and to Redis have in common. No message may show a URL, as that can hold a password. */

import { StartError } from '../errors.js';

export const CONNECT_TIMEOUT_MS = 5000;

/** A `/`, `?` or `#` in a password would make the rest of it a host or a path, which a driver's errors do show. */
const AFTER_SCHEME = /^[^/?#]*(\/[^@?#]*(\?[^#]*)?|\?[^@#]*)?$/;

export function checkUrl(variable: string, url: string, schemes: readonly string[], example: string): void {
  const scheme = schemes.find((each) => url.startsWith(`${each}://`));
  if (scheme && AFTER_SCHEME.test(url.slice(`${scheme}://`.length))) return;
  throw new StartError(
    `${variable} must be a URL such as ${example}. Special characters in a password must be percent-encoded.`,
  );
}

/** An error has only a code if each of a name's addresses has failed. */
export function cannotConnect(variable: string, { message, code }: NodeJS.ErrnoException): StartError {
  return new StartError(`Could not connect to the server in ${variable}: ${message || code}`);
}
