import { hash } from 'node:crypto';

/** How the API keys of the usual providers begin, and JWTs. The rarer ones have to be long too. */
const PREFIXES = 'rk_|gsk_|xai-|AIza|hf_|pplx-|nvapi-|csk-|fw_|r8_|tgp_|ABSK|gh[opsu]_|github_pat_|xox[abp]-|eyJ';
const SECRET = String.raw`(?:[Bb]earer\s+)?(?:sk[-_][\w-]{3}|(?:${PREFIXES})[\w-]{16})`;
const IS_SECRET = new RegExp(`^\\s*${SECRET}`);
const LISTS_SECRET = new RegExp(`"\\s*${SECRET}`);

export function looksSecret(text: string): boolean {
  return IS_SECRET.test(text);
}

/** Whether a list of text, written as JSON, has an item that looks like a secret. */
export function listsSecret(json: string): boolean {
  return LISTS_SECRET.test(json);
}

/** The key that `keys.apiKey()` makes of a credential, with or without its `Bearer`. It is `undefined` for an empty one. */
export function keyOfCredential(credential: string): string | undefined {
  const secret = withoutScheme(credential);
  return secret === '' ? undefined : hash('sha256', secret).slice(0, 32);
}

export function isKeyOfCredential(key: string): boolean {
  return /^[0-9a-f]{32}$/.test(key);
}

export function withoutScheme(credential: string): string {
  return credential.replace(/^bearer(\s+|$)/i, '');
}
