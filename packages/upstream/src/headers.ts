/** Says which of a client's headers may go to a provider that the client did not address. */

import { LIKELY_SECRET_HEADER, SECRET_HEADER } from '@tokenweir/http';
import type { Dialect } from '@tokenweir/wire';

/** What each vendor's own clients send, coding agents included. */
const VENDOR_HEADERS: Readonly<Record<Dialect, RegExp>> = {
  openai:
    /^(originator|(session|thread)[-_]id|x-client-request-id|x-codex-.*|x-openai-(subagent|internal-codex-responses-lite))$/,
  anthropic: /^(x-app|x-claude-code-.*)$/,
  google: /^x-goog-api-client$/,
};

export const VENDOR_HEADER: RegExp = new RegExp(
  Object.values(VENDOR_HEADERS)
    .map(({ source }) => source)
    .join('|'),
);

/** They name an account at one provider, and mean nothing or worse to another. */
const ACCOUNT_HEADER = /^(openai|anthropic|chatgpt|x-(codex|claude|goog))-.*(account|organization|project|workspace)/;

/** A vendor's id for a session is no secret, though an app's own may be. */
export function isCredential(name: string): boolean {
  if (SECRET_HEADER.test(name)) return true;
  return LIKELY_SECRET_HEADER.test(name) && !(/session.id$/.test(name) && VENDOR_HEADER.test(name));
}

/** Whether it has to be left out of a call in that dialect. */
export function isForeign(name: string, dialect: Dialect): boolean {
  if (isCredential(name) || ACCOUNT_HEADER.test(name)) return true;
  return VENDOR_HEADER.test(name) && !VENDOR_HEADERS[dialect].test(name);
}
