import type { Dialect } from '@tokenweir/wire';
import type { Deployment } from './deployment.js';
import { QUOTA_UNITS, type QuotaUnit } from './quota/provider-headers.js';
import type { Settings } from './settings.js';

/** What this process knows of one target. */
export interface TargetStatus {
  readonly name: string;
  /** The only wire format that it speaks, if that is known. */
  readonly format: Dialect | undefined;
  /** It is set while the target rests for all models, because it is out of credit or its key is bad. */
  readonly restsUntil: Date | undefined;
  /** The models that have been asked of it lately, the latest first. */
  readonly models: readonly ModelStatus[];
}

export interface ModelStatus {
  readonly model: string;
  /** A resting model is tried only when nothing else is left. */
  readonly restsUntil: Date | undefined;
  /** After a 429, its calls wait until this time. */
  readonly pausedUntil: Date | undefined;
  /** What the provider's headers last said, and when. */
  readonly quota: readonly { unit: QuotaUnit; limit: number; remaining: number; perMs: number; at: Date }[];
}

export function statusOf({ targets, adaptiveLimiter: { deployments }, clock }: Settings): TargetStatus[] {
  const ifAhead = (time: number): Date | undefined => (time > clock.now() ? new Date(time) : undefined);
  const modelStatusOf = ({ model, restsUntil, resumesAt, estimators }: Deployment): ModelStatus => ({
    model,
    restsUntil: ifAhead(restsUntil),
    pausedUntil: ifAhead(resumesAt),
    quota: QUOTA_UNITS.flatMap((unit) => {
      const { report } = estimators[unit];
      return report ? { unit, ...report, at: new Date(report.at) } : [];
    }),
  });
  return targets.map((target) => ({
    name: target.name,
    format: target.dialect,
    restsUntil: ifAhead(target.restsUntil),
    models: deployments.filter((deployment) => deployment.target === target).map(modelStatusOf),
  }));
}
