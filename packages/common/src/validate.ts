import { inspect } from 'node:util';
import ms from 'ms';

/** The error for a bad option. It names the option, what was expected and what was given. */
export function invalid(option: string, expected: string, given: unknown): TypeError {
  // A client or a URL that was given by mistake may hold a secret, so only its class or its host is shown.
  const isPlain = Array.isArray(given) || (given as object | undefined)?.constructor === Object;
  const limits = { depth: isPlain ? 0 : -1, maxStringLength: 80, maxArrayLength: 8, breakLength: Infinity };
  const shown = inspect(given, limits).replace(/:\/\/(?:[^\s/']*@)?([^\s/?']*)[^\s']*/g, '://$1');
  return new TypeError(`tokenweir: ${option} must be ${expected}, but got ${shown}`);
}

/** Checks that `value` is an object with only `known` fields, so that a misspelt option is never ignored. */
export function checkFields(option: string, value: unknown, known: readonly string[]): void {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw invalid(option, 'an object', value);
  const unknown = Object.keys(value).find((name) => !known.includes(name));
  if (unknown !== undefined) throw invalid(`each field of ${option}`, `one of ${known.join(', ')}`, unknown);
}

/** The one of `choices` that `value` spells, in any letter case. */
export function oneOf<const Choice extends string>(option: string, value: unknown, choices: readonly Choice[]): Choice {
  const choice = choices.find((candidate) => typeof value === 'string' && candidate === value.trim().toLowerCase());
  if (choice === undefined) throw invalid(option, `one of '${choices.join("', '")}'`, value);
  return choice;
}

export function checkType(option: string, value: unknown, type: 'boolean' | 'function' | 'string'): void {
  if (value !== undefined && typeof value !== type) throw invalid(option, `a ${type}`, value);
}

/** A whole number of at least `least`, or `Infinity`. */
export function wholeNumber(option: string, value: unknown, least: number): number {
  if (typeof value === 'number' && value >= least && Math.floor(value) === value) return value;
  throw invalid(option, `a whole number of at least ${least}`, value);
}

/** `undefined` unless it is an http or https URL without credentials. */
export function httpUrlOf(value: unknown): URL | undefined {
  const url = typeof value === 'string' && URL.canParse(value) ? new URL(value) : undefined;
  return url && /^https?:$/.test(url.protocol) && !url.username && !url.password ? url : undefined;
}

/** Milliseconds, or text such as `'500ms'`, `'10s'`, `'1m'` or `'1h'`. */
export type Duration = number | string;

export function toMilliseconds(option: string, value: unknown, expected = "a duration such as '30s' or 500"): number {
  const text = typeof value === 'string' ? value.trim() : '';
  // Text such as '60' may be meant as seconds, and would be read as milliseconds.
  if (Number(text) > 0) throw invalid(option, `a duration with its unit, such as '${text}s' or '${text}ms'`, value);
  const milliseconds = text === '' ? value : ms(text as ms.StringValue);
  if (typeof milliseconds === 'number' && milliseconds >= 0) return milliseconds;
  throw invalid(option, expected, value);
}

/** A time zone that is a place. PostgreSQL would read `'CET'` as having no summer time, and `'+05:00'` as west of Greenwich. */
export function placeOf(option: string, timeZone: unknown): string {
  const error = (): Error => invalid(option, "'UTC' or a name such as 'Europe/Berlin'", timeZone);
  if (typeof timeZone !== 'string' || !/^utc$|\//i.test(timeZone)) throw error();
  try {
    if (timeZone !== 'UTC') new Intl.DateTimeFormat('en', { timeZone });
  } catch {
    throw error();
  }
  return timeZone;
}
