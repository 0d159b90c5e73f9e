// An app's limits. They have a module of their own, so that the app and its tests use the same ones.
import type { LimitOptions } from 'tokenweir';

const usdByPlan = new Map<unknown, number>([
  ['free', 1],
  ['pro', 50],
]);

// These limits are for each key.
export const limits: LimitOptions[] = [
  { name: 'pace', requests: 6, per: '1m' },
  { name: 'plan', usd: ({ labels }) => usdByPlan.get(labels.plan) ?? 0, per: 'month' },
];
