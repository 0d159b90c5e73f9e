import type { Logger } from 'pino';
import type { Limiter } from 'tokenweir';
import type { Ledger } from 'tokenweir/ledger';
import type { Upstream } from 'tokenweir/upstream';
import type { Config } from './config/config.js';
import type { Directory } from './directory/directory.js';
import type { Tables } from './directory/tables.js';

/** What the routes work with. Each group of routes takes the few that it needs. */
export interface Parts {
  readonly adminKey: string;
  readonly log: Logger;
  readonly config: Config;
  readonly tables: Tables;
  readonly directory: Directory;
  readonly limiter: Limiter;
  readonly book: Ledger;
  readonly upstream: Upstream;
}
