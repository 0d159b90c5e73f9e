import { createLimiter } from 'tokenweir';

/** Gives a test of whether a model is among `patterns`, by the limiter's own rules for spelling. */
export function matcherFor(patterns: readonly string[]): (model: string) => boolean {
  const limiter = createLimiter({ limits: [{ models: patterns }] });
  return (model) => limiter.allows({ model });
}

export function isModelPattern(pattern: string): boolean {
  try {
    matcherFor([pattern]);
    return true;
  } catch {
    return false;
  }
}
