/** The kinds of value in the file. Each is read from text, and its metadata tells an editor what else may be written. */

import ms from 'ms';
import { z } from 'zod';

const NUMBER = /^\s*[+-]?(\d+(_\d{3})*(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*$/;
const NUMBER_EXPECTED = 'a plain number, such as 40000 or 2.5';

/** It has no minutes, since someone who writes 3m for three months would lose the ledger. */
const DAYS = /^\s*[1-9]\d{0,4}\s*([dD]|[wW]|[yY]|[dD]ays?|[wW]eeks?|[yY]ears?)\s*$/;
const DAYS_EXPECTED = 'a number of days, weeks or years, such as 90d, 12w or 2y';

const textOf = (expected: string) => z.string(expected).trim().min(1, expected);

export const text = textOf('text');

/** A name may look like a number, as a team's may. */
export const name = text.meta({ type: ['string', 'number'] });

export const number = z
  .string(NUMBER_EXPECTED)
  .regex(NUMBER, NUMBER_EXPECTED)
  .meta({ type: ['number', 'string'] })
  .transform((given) => Number(given.replaceAll('_', '')));

export const boolean = z
  .string('true or false')
  .trim()
  .meta({ type: ['boolean', 'string'], pattern: '^(true|false|yes|no|on|off)$' })
  .pipe(z.stringbool('true or false'));

/** The library refuses any number but 0 that has no unit. */
export const duration = textOf('a duration such as 30s').meta({ type: ['string', 'number'], minimum: 0, maximum: 0 });

export const daysInMs = z
  .string(DAYS_EXPECTED)
  .regex(DAYS, DAYS_EXPECTED)
  .transform((given) => ms(given.trim() as ms.StringValue));

/** Letter case is ignored. */
export function oneOf<const Choice extends string>(...choices: Choice[]) {
  const tidy = (given: unknown): unknown => (typeof given === 'string' ? given.trim().toLowerCase() : given);
  return z.preprocess(tidy, z.enum(choices, `one of ${choices.join(', ')}`));
}

export const listOf = <Item extends z.ZodType>(item: Item) => z.array(item, 'a list, with "- " before each item');

/** A list, or its only item. Text with a comma is a list that lacks its brackets, and would match nothing. */
export function oneOrMore<Item extends z.ZodType>(item: Item) {
  const list = z.array(item, 'one value, or a list such as [a, b]');
  return z
    .preprocess((given) => (typeof given === 'string' && !given.includes(',') ? [given] : given), list)
    .meta({ oneOrMore: true });
}

/** An object with no other fields, so that a misspelt one is never ignored. */
export function fields<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.strictObject(shape, `fields among ${Object.keys(shape).join(', ')}`);
}

export const byName = <Value extends z.ZodType>(value: Value) =>
  z.record(z.string(), value, 'names, each with a colon and its value');

/** A heading whose lines are all commented out counts as missing. */
export const section = <Value extends z.ZodType>(value: Value) =>
  value.nullish().transform((given) => given ?? undefined);
