/** Turns the terms of keys and teams into limits. Their amounts are looked up on each call, so a change needs no new limits. */

import type { Call, Caller, LimitOptions } from 'tokenweir';
import type { Directory } from './directory/directory.js';
import { type KeyRecord, PERIODS, type Terms } from './directory/records.js';

export type Owner = 'key' | 'team';

/** The terms of a key or a team that is not known. */
const NOTHING: Terms = { models: [] };

export const budgetName = (owner: Owner, per: Terms['per'] = 'month'): string => `${owner}-${per}`;

/** The limits of the config file may not have these names. */
export const RESERVED_NAME = /^(key|team)-(models|rate|month|week|day)$/;

export function callOf({ id, team }: KeyRecord): Call {
  return { key: id, labels: { team } };
}

function limitsOf(owner: Owner, termsOf: (caller: Caller) => Terms): LimitOptions[] {
  const rate = (unit: 'requests' | 'tokens' | 'concurrency') => (caller: Caller) => termsOf(caller)[unit] ?? Infinity;
  const budgets = PERIODS.map((period): LimitOptions => {
    const usd = (caller: Caller): number => {
      const { usd: amount = Infinity, per = 'month' } = termsOf(caller);
      return per === period ? amount : Infinity;
    };
    return { name: budgetName(owner, period), by: owner, usd, per: period };
  });
  return [
    { name: `${owner}-models`, models: (caller) => termsOf(caller).models ?? '*' },
    {
      name: `${owner}-rate`,
      by: owner,
      requests: rate('requests'),
      tokens: rate('tokens'),
      concurrency: rate('concurrency'),
    },
    ...budgets,
  ];
}

export function limitsFor({ keys, teams }: Directory): LimitOptions[] {
  return [
    ...limitsOf('key', ({ key }) => keys.get(key) ?? NOTHING),
    ...limitsOf('team', ({ labels }) => teams.get(labels.team as string) ?? NOTHING),
  ];
}
