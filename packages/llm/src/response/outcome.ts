import type { ReportedUsage, Usage } from '../usage.js';
import type { ResponseReader } from './reader.js';

/** What is known of how a call ended. */
export type Outcome =
  /** The provider reported its usage. */
  | { readonly kind: 'reported'; readonly usage: ReportedUsage }
  /** It got an error before any output, which providers do not bill. */
  | { readonly kind: 'failed' }
  /** Its reply went by, whole or in part, with no final usage. `silentMs` is the time before its answer began. */
  | {
      readonly kind: 'unreported';
      readonly outputTokens: number;
      readonly silentMs: number;
      readonly soFar?: ReportedUsage;
      readonly served?: Pick<Usage, 'model' | 'tier'>;
      /** The calls of hosted tools that went by. */
      readonly fees?: Pick<Usage, 'webSearches' | 'fileSearches'>;
    }
  /** It carries on at the provider, which will give its usage to a poll of `id`. */
  | { readonly kind: 'background'; readonly id: string | undefined }
  /** Nobody saw its reply. */
  | { readonly kind: 'unseen' };

export const FAILED: Outcome = { kind: 'failed' };
export const UNSEEN: Outcome = { kind: 'unseen' };

/** A successful reply, as far as the middleware or `upstream` has seen it. Times are by the limiter's clock. */
export interface Reply {
  /** It is `undefined` if none of the body came, or it was not read. */
  readonly reader: ResponseReader | undefined;
  /** The usage in it, if that is this call's. */
  readonly usage: ReportedUsage | undefined;
  /** Whether a provider wrote it, so that the model which it names is the one that served. */
  readonly isProviders: boolean;
  readonly isStream: boolean;
  readonly isBackground: boolean;
  /** A provider's batch runs later, and nothing here sees its replies. */
  readonly isBatch: boolean;
  readonly wasCut: boolean;
  readonly askedAt: number;
  readonly endedAt: number;
  /** Counts the output that went by. */
  outputSeen(): number;
}

/** Says what is known of a call from its reply. What to charge for that is for the lease to decide. */
export function outcomeOf(reply: Reply): Outcome {
  const { reader, usage, isStream, wasCut, askedAt, endedAt } = reply;
  if (reply.isBatch) return UNSEEN;
  // A stream's first events may have usage too, with the output still to come.
  const isOpening = wasCut && isStream && (usage?.outputTokens === 0 || reader?.isUsageFromOpening);
  const isPartial = !usage || reader!.hasOutrunUsage || isOpening;
  if (reply.isBackground && (isPartial || usage.inputTokens === 0))
    return { kind: 'background', id: reader?.storedResponse().id };
  if (!isPartial) return { kind: 'reported', usage };

  const outputTokens = reply.outputSeen();
  // A stream stops when its reader leaves, but a whole reply is produced all the same.
  if (wasCut && !isStream && outputTokens === 0) return UNSEEN;
  const silentMs = isStream ? (reader?.answeredAt ?? endedAt) - askedAt : 0;
  return {
    kind: 'unreported',
    outputTokens,
    silentMs,
    soFar: usage,
    served: reply.isProviders ? reader?.served() : undefined,
    fees: reply.isProviders && reader?.hasHostedTool ? reader.fees : undefined,
  };
}
