/** The terms of keys and teams, as options and as text. */

import { type Command, Option } from 'commander';
import { PERIODS, PRIORITIES, type Terms } from '../directory/records.js';
import { CommandError } from './admin-client.js';
import { formatCount, formatUsd } from './output.js';
import { parseCount, parseList, parseText, parseUsd } from './values.js';

export const TEAM_TERMS = [
  new Option('--usd <dollars>', 'the budget').argParser(parseUsd),
  new Option('--per <period>', `the budget's period in UTC: ${PERIODS.join(', ')} (month unless set)`),
  new Option('--requests <count>', 'requests a minute').argParser(parseCount),
  new Option('--tokens <count>', 'tokens a minute').argParser(parseCount),
  new Option('--concurrency <count>', 'calls at once').argParser(parseCount),
  new Option('--priority <priority>', `its place when calls wait: ${PRIORITIES.join(', ')}`),
  new Option('--models <models...>', "the only models that it may use, such as 'gpt-4.1*,o3'").argParser(parseList),
];

export const KEY_TERMS = [
  ...TEAM_TERMS,
  new Option('--expires <when>', 'a duration such as 90d, or a date such as 2030-01-31').argParser(parseText),
  new Option('--name <name>', 'what the key is for').argParser(parseText),
];

export interface ChangeOptions {
  readonly unset?: string[];
}

export function withTerms(command: Command, terms: readonly Option[]): Command {
  for (const term of terms) command.addOption(term);
  return command;
}

/** A value such as `none` would not do in place of `--unset`, since `--models none` could mean any model or no model. */
export function withChanges(command: Command, terms: readonly Option[]): Command {
  return withTerms(command, terms).option('--unset <terms...>', 'terms to remove, such as usd,models', parseList);
}

/** Gives the fields for the admin API, in which `null` removes a term. */
export function patchOf({ unset = [], ...given }: ChangeOptions, terms: readonly Option[]): object {
  const names = terms.map((term) => term.name());
  const removed = unset.map((name) => name.toLowerCase());
  for (const name of removed) {
    if (!names.includes(name)) throw new CommandError(`--unset: Expected ${names.join(', ')}, but got "${name}".`);
    if (name in given) throw new CommandError(`Give either --${name} or --unset ${name}.`);
  }
  return { ...given, ...Object.fromEntries(removed.map((name) => [name, null])) };
}

export function describeTerms({ usd, per = 'month', requests, tokens, concurrency, priority, models }: Terms): string {
  const parts = [
    usd !== undefined && `${formatUsd(usd)} a ${per}`,
    requests && `${formatCount(requests)} requests a minute`,
    tokens && `${formatCount(tokens)} tokens a minute`,
    concurrency && `${formatCount(concurrency)} at once`,
    priority && `${priority} priority`,
    models && (models.length > 0 ? `only ${models.join(', ')}` : 'no models'),
  ];
  return parts.filter(Boolean).join('; ') || 'none';
}
