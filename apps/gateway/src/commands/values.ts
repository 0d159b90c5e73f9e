/** Turns what people type into values. The admin API checks their ranges. */

import { InvalidArgumentError } from 'commander';

/** A comma may only set off thousands, so 1,5 is not taken for 15. */
const NUMBER = /^([1-9]\d{0,2}(?:[,_]\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)\s*([km]?)$/i;
const EXPONENTS: Record<string, number> = { '': 0, k: 3, m: 6 };

function numberIn(text: string): number {
  const [, digits, suffix = ''] = NUMBER.exec(text.trim()) ?? [];
  return Number(`${digits?.replace(/[,_]/g, '')}e${EXPONENTS[suffix.toLowerCase()]}`);
}

export function parseText(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('It is empty.');
  return text.trim();
}

export function parseUsd(text: string): number {
  const usd = numberIn(text.replace(/^\s*\$|(\$|usd)\s*$/i, ''));
  if (!Number.isFinite(usd)) throw new InvalidArgumentError('Expected US dollars, such as 50, 0.25 or 1,500.');
  return usd;
}

export function parseCount(text: string): number {
  const count = numberIn(text);
  if (!Number.isInteger(count)) throw new InvalidArgumentError('Expected a whole number, such as 60, 40,000 or 40k.');
  return count;
}

export function parsePort(text: string): number {
  const port = Number(text);
  if (!/^\d+$/.test(text.trim()) || port > 65_535) throw new InvalidArgumentError('Expected a port, such as 8080.');
  return port;
}

/** Items may have commas or spaces between them, and the option may be repeated. */
export function parseList(text: string, earlier: string[] = []): string[] {
  const items = text.match(/[^\s,]+/g);
  if (!items) throw new InvalidArgumentError('It is empty.');
  return [...earlier, ...items];
}

/** Gives the gateway's root, also for one of the URLs that it prints. No scheme is guessed, as the admin key goes there. */
export function parseUrl(text: string): string {
  const url = URL.parse(text.trim());
  if (!url || !/^https?:$/.test(url.protocol))
    throw new InvalidArgumentError('Expected a URL that starts with http:// or https://.');
  return url.origin + url.pathname.replace(/(\/(v1|admin|dashboard))?\/*$/, '');
}
