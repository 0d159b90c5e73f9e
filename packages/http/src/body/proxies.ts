import { processWide } from '@tokenweir/common';

/** What the middleware has to know of a proxy, though it runs before it. */
export interface KnownProxy {
  /** By the canonical name of a route: the model that it tries first. The name itself has no price. */
  readonly firstModels: ReadonlyMap<string, string>;
}

/**
 * The proxies of this process. A proxy needs no body parser, so while there is one, a body that the middleware has read
 * is kept as bytes, and its cap can be lowered.
 */
export const proxies: Set<KnownProxy> = processWide('proxies', new Set());
