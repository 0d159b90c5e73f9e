/** What the admin API takes and gives. Its OpenAPI description is made from these. */

import ms from 'ms';
import { z } from 'zod';
import { isModelPattern } from '../directory/model-patterns.js';
import { PERIODS, PRIORITIES } from '../directory/records.js';

const lowerCase = z.string().trim().toLowerCase();
const oneOf = <const Values extends readonly [string, ...string[]]>(values: Values) =>
  z.preprocess((value) => (typeof value === 'string' ? value.trim().toLowerCase() : value), z.enum(values));

export const teamName = lowerCase
  .normalize()
  .regex(
    /^[\p{L}\p{N}][\p{L}\p{M}\p{N}._ -]{0,63}$/u,
    'Expected up to 64 letters, digits, spaces, dots, hyphens or underscores',
  )
  .describe('The name of a team. Letter case is ignored.');

const count = z.number().int().min(1).max(1e12);
const modelPattern = z
  .string()
  .trim()
  .max(200)
  .refine(isModelPattern, "Expected a model's name, or the start of one, such as gpt-4.1*");

const terms = z.strictObject({
  usd: z.number().min(0).max(1e9).describe('The budget, in US dollars.'),
  per: oneOf(PERIODS).describe("The budget's calendar period, in UTC. The default is a month."),
  requests: count.describe('Requests a minute.'),
  tokens: count.describe('Tokens a minute.'),
  concurrency: count.describe('Calls at once.'),
  priority: oneOf(PRIORITIES).describe("Its place when calls wait. A key's replaces its team's."),
  models: z.array(modelPattern).max(200).describe('The only models that it may use. A * stands for anything.'),
});

type Removable<Shape extends z.ZodRawShape> = { [Name in keyof Shape]: z.ZodOptional<z.ZodNullable<Shape[Name]>> };

/** A field that is left out stays as it is, and one that is `null` is removed. */
function removable<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Removable<Shape>, z.core.$strict> {
  const fields = Object.entries(shape).map(([name, field]) => [name, z.nullish(field)]);
  return z.strictObject(Object.fromEntries(fields) as Removable<Shape>);
}

const isoTime = z.union([z.iso.datetime({ offset: true }), z.iso.date()]);

function expiryOf(text: string): number {
  if (isoTime.safeParse(text).success) return Date.parse(text);
  // A bare number or a capital M could be read in two ways.
  return /\d\s*M?$/.test(text) ? Number.NaN : Date.now() + ms(text as ms.StringValue);
}

const expires = z
  .string()
  .trim()
  .min(1)
  .max(100)
  .transform((text) => new Date(expiryOf(text)))
  .refine(
    (date) => date.getTime() > Date.now() && date.getUTCFullYear() <= 9999,
    'Expected a duration such as 90d, or a future time such as 2030-01-31 or 2030-01-31T12:00:00Z',
  )
  .describe('When it stops working: a duration from now such as 90d, or an ISO date or time.');

const keyName = z
  .string()
  .trim()
  .min(1)
  .max(100)
  .regex(/^\P{C}*$/u, 'Expected printable text')
  .describe('What the key is for.');

export const teamChange = removable(terms.shape);
export const keyChange = removable({ ...terms.shape, name: keyName, expires });
export const newKey = keyChange.extend({ team: teamName.describe('Its team, which is made if it is missing.') });

/** An answer's fields have been checked and tidied before. */
const shownTerms = terms
  .extend({ per: z.enum(PERIODS), priority: z.enum(PRIORITIES), models: z.array(z.string()) })
  .partial().shape;

const time = z.string().describe('An ISO time.');

export const team = z.object({ name: z.string(), ...shownTerms, createdAt: time });

export const key = z.object({
  id: z.string(),
  team: z.string(),
  name: z.string().optional(),
  state: z.enum(['active', 'expired', 'revoked']),
  ...shownTerms,
  createdAt: time,
  expiresAt: time.optional(),
  revokedAt: time.optional(),
});

export const issuedKey = key.extend({
  key: z.string().describe('The secret. It is never shown again.'),
  isTeamNew: z.boolean(),
  hasBudget: z.boolean().describe('Whether the key or its team has a budget.'),
});

export const SPEND_GROUPS = ['team', 'key', 'model', 'target', 'day'] as const;

export const spendQuery = z.strictObject({
  month: z
    .string()
    .trim()
    .regex(/^\d{4}-(0[1-9]|1[0-2])$/, 'Expected a month such as 2027-01')
    .optional()
    .describe('A calendar month in UTC, such as 2027-01. The default is this one.'),
  by: lowerCase
    .transform((text) => [...new Set(text.split(/\s*,\s*/))])
    .pipe(z.array(z.enum(SPEND_GROUPS)))
    .prefault('team')
    .describe(`What to give a row for, with commas between: ${SPEND_GROUPS.join(', ')}.`),
  team: teamName.optional(),
});

const group = z.string().nullish();

export const spend = z.object({
  month: z.string(),
  rows: z.array(
    z.object({
      team: group,
      key: group,
      model: group,
      target: group,
      day: group,
      calls: z.number(),
      inputTokens: z.number(),
      outputTokens: z.number(),
      usd: z.number(),
    }),
  ),
});

export const changesQuery = z.strictObject({
  before: z.coerce.number().int().min(1).optional().describe('Gives the changes before the one with this id.'),
  top: z.coerce.number().int().min(1).max(1000).default(100),
});

export const change = z.object({
  id: z.number(),
  at: time,
  action: z.string(),
  subject: z.string().describe("A key's id, or a team's name."),
  details: z.record(z.string(), z.unknown()),
  address: z.string().describe('Where the request came from.'),
});

export const failure = z.object({ error: z.object({ code: z.string(), message: z.string() }) });

export type Team = z.output<typeof team>;
export type Key = z.output<typeof key>;
export type IssuedKey = z.output<typeof issuedKey>;
export type Spend = z.output<typeof spend>;
export type Change = z.output<typeof change>;
