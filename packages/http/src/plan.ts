import type { Call } from '@tokenweir/core';
import { type CallSize, countsUsage, type Engine, type Limit } from '@tokenweir/core/internal';
import { BYTES_PER_TOKEN, endpointOf, NO_HINTS } from '@tokenweir/llm';
import type { Description } from './caller.js';
import { capIgnoredBy } from './cap.js';
import type { Inspection } from './inspection.js';
import { checkEstimate } from './options.js';

/** Some of a gate's limits, and what they need to know of a request. */
export class Plan {
  readonly limits: readonly Limit[];
  readonly countsTokens: boolean;
  readonly readsLabels: boolean;
  readonly #readsSize: boolean;
  /** Whether a limit on requests or slots may go by the model. */
  readonly #readsModel: boolean;
  readonly #engine: Engine;

  constructor(engine: Engine, limits: readonly Limit[]) {
    this.#engine = engine;
    this.limits = limits;
    this.countsTokens = limits.some(({ units }) => units.some(countsUsage));
    this.#readsSize = limits.some(({ readsSize }) => readsSize);
    this.#readsModel = limits.some(({ readsModel, units }) => readsModel && !units.every(countsUsage));
    this.readsLabels = limits.some(({ labels }) => labels.length > 0);
  }

  readsBodyFor({ estimate }: Description): boolean {
    return estimate === false ? this.#readsModel : this.#readsSize;
  }

  /** What is known of a call whose body has not been read. */
  unreadCall({ estimate, ...caller }: Description, url: string, maxWait: number | undefined): Call & CallSize {
    if (estimate === false) return { ...caller, estimate, maxWait };
    const given = checkEstimate(estimate);
    const { model, provider, isFree, isProviders } = endpointOf(url);
    const hints = { ...NO_HINTS, isFree, isModelUnconfirmed: !isProviders && given?.model === undefined };
    return { ...caller, model: given?.model ?? model, provider: given?.provider ?? provider, hints, maxWait };
  }

  /** `earlier` is the size that the request's lease has already, if it has one. */
  callFor(
    { key, labels, priority, weight, estimate }: Description,
    inspection: Inspection | undefined,
    earlier: CallSize | undefined,
    maxWait: number | undefined,
  ): Call & CallSize {
    if (estimate === false) {
      const { model, bytes } = inspection ?? {};
      return { key, labels, priority, weight, model, estimate, bytes, maxWait };
    }
    const given = checkEstimate(estimate);
    // The earlier size stands, unless this plan has a better one: its own `estimate`, or a first look at the body.
    const isSized = earlier && !given && (!inspection || (inspection.countsTokens && earlier.inputTokens! > 0));
    if (inspection) inspection.countsTokens ||= this.countsTokens;
    const size: CallSize = isSized
      ? earlier
      : (inspection?.estimate(given, capIgnoredBy(this.#engine, inspection.route)) ?? given ?? {});
    const { model, provider, inputTokens, maxOutputTokens, hints } = size;
    // A compressed or chunked body is larger than its stated length.
    const bytes = Math.max(inspection?.bytes ?? 0, (inputTokens ?? 0) * BYTES_PER_TOKEN);
    return { key, labels, priority, weight, model, provider, inputTokens, maxOutputTokens, hints, bytes, maxWait };
  }
}
