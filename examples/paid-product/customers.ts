// The product's own records. A real one would keep them in its database.
import type { Call } from 'tokenweir';

export interface Team {
  /** Its id at Stripe. */
  id: string;
  plan: string;
  subscribedAt: string;
}

export interface Member {
  id: string;
  team: Team;
  /** The most of its team's budget that it may spend in a month, in dollars. */
  cap: number;
}

/** Dollars a month, at the customer's price. A team on `metered` is invoiced for what it has used. */
export const allowances = new Map<unknown, number>([
  ['free', 0.1],
  ['pro', 20],
  ['metered', 500],
]);

export const teams: Team[] = [
  { id: 'cus_pro', plan: 'pro', subscribedAt: '2026-10-31' },
  { id: 'cus_lapsed', plan: 'cancelled', subscribedAt: '2026-06-15' },
  { id: 'cus_metered', plan: 'metered', subscribedAt: '2026-12-01' },
];
const [pro, lapsed, metered] = teams as [Team, Team, Team];

export const membersByApiKey = new Map<string | undefined, Member>([
  ['Bearer demo-pro', { id: 'member-1', team: pro, cap: Infinity }],
  ['Bearer demo-capped', { id: 'member-2', team: pro, cap: 0.0001 }],
  ['Bearer demo-lapsed', { id: 'member-3', team: lapsed, cap: Infinity }],
  ['Bearer demo-metered', { id: 'member-4', team: metered, cap: Infinity }],
]);

export const caps = new Map([...membersByApiKey.values()].map(({ id, cap }) => [id, cap]));

export function labelsOf({ id, plan, subscribedAt }: Team): Call['labels'] {
  return { team: id, plan, subscribedAt };
}
