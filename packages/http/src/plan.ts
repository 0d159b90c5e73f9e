import type { Call } from '@tokenweir/core';
import { type CallSize, countsUsage, type Limit, type MeteredLease } from '@tokenweir/core/internal';
import { BYTES_PER_TOKEN, type Estimate } from '@tokenweir/llm';
import type { Admission } from './admission.js';
import type { Description } from './caller.js';
import type { Inspection } from './inspection.js';
import { checkEstimate } from './options.js';

const countsTokens = ({ units }: Limit): boolean => units.some(countsUsage);
const readsBody = (limit: Limit): boolean => limit.readsModel || countsTokens(limit);

/** A gate's limits, and what they need to know of a request. */
export class Plan {
  /** The limiter's own limits, as they were when the plan was made. */
  readonly general: readonly Limit[];
  readonly limits: readonly Limit[];
  readonly countsTokens: boolean;
  readonly readsLabels: boolean;
  /** Whether any limit depends on the body. */
  readonly readsBody: boolean;
  /** Whether a real limit does. If only shadow limits do, nothing about the body may hold the request back. */
  readonly requiresBody: boolean;
  readonly #requiresTokens: boolean;

  constructor(general: readonly Limit[], ofRoute: readonly Limit[]) {
    this.general = general;
    this.limits = [...general, ...ofRoute];
    const real = this.limits.filter(({ isShadow }) => !isShadow);
    this.countsTokens = this.limits.some(countsTokens);
    this.readsLabels = this.limits.some(({ labels }) => labels.length > 0);
    this.readsBody = this.limits.some(readsBody);
    this.requiresBody = real.some(readsBody);
    this.#requiresTokens = real.some(countsTokens);
  }

  /** `earlier` is the request's lease from another gate on the same limiter. */
  callFor(
    { key, labels, priority, weight, estimate }: Description,
    admission: Admission,
    earlier: MeteredLease | undefined,
    maxWait: number | undefined,
  ): Call & CallSize {
    const given = checkEstimate(estimate);
    const { model, inputTokens, maxOutputTokens, hints } = this.#sizeOf(admission, given, earlier?.request.size);
    // A compressed or chunked body is larger than its stated length.
    const textTokens = (this.#requiresTokens ? inputTokens : given?.inputTokens) ?? 0;
    const bytes = Math.max((this.requiresBody && admission.inspection?.bytes) || 0, textTokens * BYTES_PER_TOKEN);
    return { key, labels, priority, weight, model, inputTokens, maxOutputTokens, hints, bytes, maxWait };
  }

  #sizeOf(admission: Admission, given: Partial<Estimate> | undefined, earlier: CallSize | undefined): CallSize {
    const inspection = this.readsBody ? admission.inspection : undefined;
    if (earlier && !given && (!inspection || (inspection.countsTokens && earlier.inputTokens! > 0))) return earlier;
    if (inspection) return this.#estimate(inspection, given);
    return { ...given, model: given?.model ?? (admission.inspection ?? admission.inspectionForEvents)?.model };
  }

  #estimate(inspection: Inspection, given: Partial<Estimate> | undefined): CallSize {
    inspection.countsTokens ||= this.countsTokens;
    try {
      return inspection.estimate(given);
    } catch (error) {
      if (this.#requiresTokens) throw error;
      inspection.countsTokens = false;
      return inspection.estimate(given);
    }
  }
}
