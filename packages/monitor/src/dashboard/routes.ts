/** Says what each request to the dashboard gets. The query's `data` names a view, and without it the answer is the page. */

import type { Limiter } from '@tokenweir/core';
import { callerViewOf, shownOwner } from './caller-view.js';
import type { Owner } from './callers.js';
import type { History } from './history.js';
import { overviewOf } from './overview.js';
import { Ranking } from './ranking.js';
import { Recorder } from './recorder.js';
import { search } from './search.js';
import type { Sources } from './sources.js';
import type { UpstreamHealth } from './upstream-health.js';

const MAX_TEXT_LENGTH = 4096;

export interface Reply {
  readonly status: number;
  readonly type: string;
  readonly body: string;
  readonly headers?: Record<string, string>;
}

export const plain = (status: number, body: string): Reply => ({ status, type: 'text/plain', body });
const json = (value: unknown): Reply => ({ status: 200, type: 'application/json', body: JSON.stringify(value) });

export class Routes {
  readonly #sources: Sources;
  readonly #history: History | undefined;
  readonly #upstream: UpstreamHealth | undefined;

  constructor(limiter: Limiter, history: History | undefined, upstream: UpstreamHealth | undefined) {
    this.#sources = { limiter, recorder: new Recorder(limiter), ranking: new Ranking(limiter) };
    this.#history = history;
    this.#upstream = upstream;
  }

  async answer(view: string, parameters: URLSearchParams): Promise<Reply> {
    const text = (name: string): string => parameters.get(name) ?? '';
    const number = (name: string): number => Number(parameters.get(name));
    if (['text', 'field', 'value'].some((name) => text(name).length > MAX_TEXT_LENGTH)) {
      return plain(400, `A name may have up to ${MAX_TEXT_LENGTH} characters.`);
    }
    const owner =
      text('field') === ''
        ? undefined
        : shownOwner({ field: text('field'), value: text('value') }, this.#sources.recorder.callers);

    if (view === '') {
      const pages = { budgets: number('budgets'), rates: number('rates') };
      const [overview, upstream] = await Promise.all([overviewOf(this.#sources, pages), this.#upstream?.view()]);
      return json({ ...overview, upstream });
    }
    if (view === 'search') return json(await search(this.#sources, text('text')));
    if (view === 'caller' && owner) return json(await callerViewOf(this.#sources, owner));
    if ((view === 'history' || view === 'csv') && this.#history)
      return this.#fromLedger(this.#history, view, number('days'), owner);
    return plain(404, 'There is no such view.');
  }

  stop(): void {
    this.#sources.recorder.stop();
    this.#sources.ranking.stop();
    this.#upstream?.stop();
  }

  async #fromLedger(history: History, view: 'history' | 'csv', days: number, owner: Owner | undefined): Promise<Reply> {
    try {
      if (view === 'history') return json(await history.view(days, owner));
      const headers = { 'content-disposition': 'attachment; filename="spend.csv"' };
      return { status: 200, type: 'text/csv', body: await history.csv(days, owner), headers };
    } catch (cause) {
      this.#sources.limiter.warn(
        { code: 'dashboard_failed', message: 'The dashboard could not read the ledger.', cause },
        'ledger',
      );
      return plain(503, 'The ledger is not answering.');
    }
  }
}
