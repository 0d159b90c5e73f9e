import { type Call, countsTokens, type Limit, type Size, type Ticket } from '@tokenweir/core/internal';
import { BYTES_PER_TOKEN } from '@tokenweir/llm';
import type { Description } from './caller.js';
import type { Inspection } from './inspection.js';
import { checkEstimate } from './options.js';

/** A gate's limits, and what they need to know of a request. */
export class Plan {
  /** The limiter's own, as of when the plan was made. */
  readonly general: readonly Limit[];
  readonly limits: readonly Limit[];
  readonly countsTokens: boolean;
  readonly readsModel: boolean;
  readonly readsLabels: boolean;

  constructor(general: readonly Limit[], ofRoute: readonly Limit[]) {
    this.general = general;
    this.limits = [...general, ...ofRoute];
    this.countsTokens = this.limits.some(({ units }) => units.some((unit) => unit === 'usd' || countsTokens(unit)));
    this.readsModel = this.limits.some(({ readsModel }) => readsModel);
    this.readsLabels = this.limits.some(({ labels }) => labels.length > 0);
  }

  /** `earlier` is the request's ticket from another gate on the same limiter. */
  callFor(
    { key, labels, priority, weight, estimate }: Description,
    inspection: Inspection | undefined,
    earlier: Ticket | undefined,
    maxWait: number | undefined,
  ): Call & Size {
    const given = checkEstimate(estimate);
    const isEstimated = earlier && !given && inspection?.countsTokens && earlier.inputTokens > 0;
    if (inspection) inspection.countsTokens ||= this.countsTokens;
    const size: Size = isEstimated ? earlier.size : (inspection?.estimate(given) ?? given ?? {});
    const { model, inputTokens, maxOutputTokens, hints } = size;
    // A compressed or chunked body is larger than its stated length.
    const bytes = Math.max(inspection?.bytes ?? 0, (inputTokens ?? 0) * BYTES_PER_TOKEN);
    return { key, labels, priority, weight, model, inputTokens, maxOutputTokens, hints, bytes, maxWait };
  }
}
