import { processWide } from '@tokenweir/common';

/** What the middleware has to know of this process's proxies, though it runs before any of them. */
export interface Proxies {
  /** Only then are the bytes of a request's body worth keeping once it is parsed. */
  exist: boolean;
  /** By the canonical name of a route: the model that it tries first. The name itself has no price. */
  readonly routes: Map<string, string>;
}

export const proxies: Proxies = processWide('proxies', { exist: false, routes: new Map() });
