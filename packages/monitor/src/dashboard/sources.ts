import type { Limiter } from '@tokenweir/core';
import type { Ranking } from './ranking.js';
import type { Recorder } from './recorder.js';

/** What the dashboard's views are made from. */
export interface Sources {
  readonly limiter: Limiter;
  readonly recorder: Recorder;
  readonly ranking: Ranking;
}

/** What every answer says about itself. Times are in milliseconds since 1970, by the limiter's clock. */
export interface Provenance {
  readonly now: number;
  readonly pid: number;
  readonly recordingSince: number;
  readonly store: { readonly isShared: boolean; readonly isUp: boolean };
}

/** What a panel that comes from the store knows. With no `asOf`, it knows nothing. */
export interface FromStore {
  readonly asOf: number | undefined;
  readonly problem: string | undefined;
}

export function provenanceOf({ limiter, recorder }: Sources): Provenance {
  return {
    now: limiter.clock.now(),
    pid: process.pid,
    recordingSince: recorder.startedAt,
    store: limiter.status().store,
  };
}
