/** The shape of the config file. What the library checks, such as the range of a number, is left to it. */

import type { LimitOptions, Price } from 'tokenweir';
import type { ProxyOptions } from 'tokenweir/upstream';
import type { z } from 'zod';
import { RESERVED_NAME } from '../limits.js';
import type { Target } from './targets.js';
import {
  boolean,
  byName,
  daysInMs,
  duration,
  fields,
  listOf,
  name,
  number,
  oneOf,
  oneOrMore,
  section,
  text,
} from './values.js';

/** With this, an option that the library gains is a type error until the file has it too. */
type Every<Options> = Record<keyof Options, z.ZodType>;

const rates = {
  requests: number.describe('Requests in each period.'),
  tokens: number.describe('Input and output tokens in each period.'),
  inputTokens: number.describe('Input tokens in each period.'),
  outputTokens: number.describe('Output tokens in each period.'),
  usd: number.describe('US dollars in each period. It needs `per`.'),
};

/** A call has no label but its team, whose name is kept in lower case. */
const when = fields({
  model: oneOrMore(text).describe('Names of models. A * stands for anything.'),
  team: oneOrMore(name.toLowerCase().normalize()).describe('Names of teams. A * stands for anything.'),
  key: oneOrMore(name).describe('Ids of keys.'),
}).partial();

const limit = fields({
  name: name.describe('Its name in errors and metrics. A limit that is renamed starts again from nothing.'),
  ...rates,
  concurrency: number.describe('Calls at once.'),
  per: duration.describe('A duration such as 10s or 1h, or day, week, month or lifetime. The default is 1m.'),
  by: oneOrMore(oneOf('all', 'team', 'key', 'model')).describe(
    'Who shares it. The default is key, or all on a target.',
  ),
  when: when.describe('Which calls it covers. Every field must match.'),
  models: oneOrMore(text).describe('The only models that its callers may use.'),
  timeZone: text.describe('The time zone of a calendar period, such as Asia/Tokyo. The default is UTC.'),
  anchor: text.describe('A date such as 2027-01-15. Calendar periods start on its anniversaries.'),
  markup: number.describe('A factor on the cost that `usd` counts.'),
  alertAt: oneOrMore(number).describe('The shares that raise an alert. The default is [0.5, 0.8, 0.95, 1].'),
  window: oneOf('bucket', 'sliding').describe('A bucket refills steadily. Sliding returns each charge a period later.'),
  burst: fields(rates).partial().describe("A bucket's size, where it differs from the amount."),
  chargeCap: boolean.describe('Whether a call is charged its whole output cap.'),
  countCached: boolean.describe('Whether cache reads count as tokens. The default is true.'),
  shadow: boolean.describe('Whether it only reports what does not fit, and refuses nothing.'),
} satisfies Every<LimitOptions>).partial();

const sharedLimit = limit.extend({
  name: limit.shape.name
    .unwrap()
    .refine((given) => !RESERVED_NAME.test(given), 'another name, since a limit of keys or teams has this one'),
});

const apiKey = text
  .meta({ type: ['string', 'boolean'] })
  .transform((given) => (/^false$/i.test(given) ? false : given));

const target = fields({
  name: name.describe('Its name in logs, metrics and the ledger.'),
  baseURL: text.describe("The URL that you would give to the provider's client."),
  apiKey: apiKey.describe(`Its key, as \${VARIABLE}, or false for a server that needs none.`),
  format: oneOf('openai', 'anthropic', 'google')
    .optional()
    .describe("The only API that it speaks. It is known for the vendors' own URLs."),
  models: oneOrMore(text)
    .optional()
    .describe('The models that it serves. A * stands for anything, and is the default.'),
  provider: text.optional().describe('Who hosts its models, for their prices, such as groq.'),
  discount: number.optional().describe("The share that it takes off the list's prices, such as 0.2."),
  weight: number.optional().describe('Its share of the calls, among targets that have a weight.'),
  limits: section(listOf(limit)).describe("The provider's quota."),
  askForUsage: boolean.optional().describe('Set it to false for a server that rejects `stream_options`.'),
} satisfies Every<Target>);

const perMillionTokens = number.describe('US dollars for a million such tokens.');
const perUnit = number.describe('US dollars for that much.');

const price = fields({
  input: perMillionTokens,
  output: perMillionTokens,
  cacheRead: perMillionTokens,
  cacheReadAudio: perMillionTokens,
  cacheWrite: perMillionTokens,
  cacheWrite1h: perMillionTokens,
  inputAudio: perMillionTokens,
  inputImage: perMillionTokens,
  outputAudio: perMillionTokens,
  outputImage: perMillionTokens,
  millionCharacters: perUnit,
  audioMinute: perUnit,
  videoSecond: perUnit,
  image: perUnit,
  thousandPages: perUnit,
  thousandRerankSearches: perUnit,
  thousandWebSearches: perUnit,
  thousandPreviewSearches: perUnit,
  thousandFileSearches: perUnit,
  thousandRequests: perUnit,
  containerGigabyte: perUnit,
} satisfies Every<Price>).partial();

const alert = fields({
  slack: text.describe('The URL of an incoming webhook.'),
  pagerDuty: fields({
    routingKey: text.describe('An integration key of the Events API v2.'),
    url: text.optional().describe("The API's URL, for an account outside the US."),
  }),
  webhook: fields({
    url: text.describe('Where to post each alert as JSON.'),
    secret: text.describe('It signs each post: whsec_ and then at least 24 bytes in base64.'),
  }),
}).partial();

const proxy = fields({
  endpoints: oneOrMore(text).describe('Further endpoints to forward, such as GET /files/*.'),
  headers: oneOrMore(text).describe("Further headers of the client's to forward."),
  files: oneOrMore(text).describe('The buckets and folders that clients may name, such as gs://manuals.'),
} satisfies Every<ProxyOptions>).partial();

export const fileSchema = fields({
  targets: section(listOf(target)).describe(
    'Provider accounts, in order of preference. The default is those in the environment.',
  ),
  routes: section(byName(oneOrMore(text))).describe('Names for models to try in order.'),
  limits: section(listOf(sharedLimit)).describe('Limits on top of those of keys and teams.'),
  prices: section(byName(price)).describe("Prices by model, in place of the price list's."),
  alerts: section(listOf(alert)).describe('Where to say that a budget is running out.'),
  retention: daysInMs.optional().describe("How long the ledger's rows are kept, such as 400d. By default they stay."),
  maxWait: duration
    .optional()
    .describe('How long a call may wait for a limit. The default is 30s, and 0 refuses at once.'),
  proxy: section(proxy).describe('What else is forwarded to providers.'),
}).meta({ title: 'The config file of tokenweir-gateway' });

export type FileSettings = z.output<typeof fileSchema>;
