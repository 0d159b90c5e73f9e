import { type CallSize, limitsOf } from '@tokenweir/llm';

/** This allows for the connection and the provider's own queue. */
const BASE_MS = 30_000;
/** These speeds are well below those of hosted models, so that slow work is not cut off. */
const INPUT_TOKENS_PER_MS = 2;
const OUTPUT_TOKENS_PER_MS = 15 / 1000;
/** The output that is allowed for if a call has no cap: in a plain reply, and with reasoning or other unseen work. */
const PLAIN_OUTPUT_TOKENS = 4000;
const UNSEEN_OUTPUT_TOKENS = 16_000;

/** How long a provider may be silent before it counts as hung: the time of the work that could come before its next event. */
export function defaultTimeoutMs(
  { model, inputTokens = 0, maxOutputTokens, hints }: CallSize,
  isStreamed: boolean,
): number {
  const { reasonsUnseen, reasonsPastCap } = limitsOf(model);
  const reasons = reasonsUnseen || hints?.thinks === true;
  // Hosted tools and media are work that no cap describes.
  const ignoresCap = reasonsPastCap || hints?.excessTokens === Infinity || hints?.units !== undefined;
  // Some providers send the arguments of a tool only once they are complete.
  const showsOutput = isStreamed && !reasons && !ignoresCap && hints?.textKind === 'plain';
  const uncapped = reasons || ignoresCap ? UNSEEN_OUTPUT_TOKENS : PLAIN_OUTPUT_TOKENS;
  const silentTokens = showsOutput
    ? 0
    : ignoresCap
      ? Math.max(uncapped, maxOutputTokens ?? 0)
      : (maxOutputTokens ?? uncapped);
  return Math.ceil(BASE_MS + inputTokens / INPUT_TOKENS_PER_MS + silentTokens / OUTPUT_TOKENS_PER_MS);
}
