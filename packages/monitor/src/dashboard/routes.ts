/** Says what each request to the dashboard gets. The query's `data` names a view, and without it the answer is the page. */

import { once } from 'node:events';
import { addAbortSignal, type Readable } from 'node:stream';
import type { Limiter } from '@tokenweir/core';
import { callerViewOf, shownOwner } from './caller-view.js';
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
  readonly body: string | Readable;
  readonly headers?: Record<string, string>;
}

export const plain = (status: number, body: string): Reply => ({ status, type: 'text/plain', body });
const json = (value: unknown): Reply => ({ status: 200, type: 'application/json', body: JSON.stringify(value) });

const LEDGER_DOWN = plain(503, 'The ledger is not answering.');
/** The codes with which Node ends a stream whose reader has gone. */
const CLIENT_LEFT: readonly unknown[] = ['ABORT_ERR', 'ERR_STREAM_PREMATURE_CLOSE'];

export class Routes {
  readonly #sources: Sources;
  readonly #history: History | undefined;
  readonly #upstream: UpstreamHealth | undefined;

  constructor(limiter: Limiter, history: History | undefined, upstream: UpstreamHealth | undefined) {
    this.#sources = { limiter, recorder: new Recorder(limiter), ranking: new Ranking(limiter) };
    this.#history = history;
    this.#upstream = upstream;
  }

  /** `departure` gives a signal that aborts when the client leaves. */
  async answer(view: string, parameters: URLSearchParams, departure: () => AbortSignal): Promise<Reply> {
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
    if (view === 'history' && this.#history)
      return this.#history.view(number('days'), owner).then(json, this.#ledgerFailed);
    if (view === 'csv' && this.#history) return this.#download(this.#history.csv(number('days'), owner), departure());
    return plain(404, 'There is no such view.');
  }

  stop(): void {
    this.#sources.recorder.stop();
    this.#sources.ranking.stop();
    this.#upstream?.stop();
  }

  /** It waits for the first bytes, so that a ledger that is down gets a status of its own. */
  async #download(csv: Readable, departure: AbortSignal): Promise<Reply> {
    addAbortSignal(departure, csv).on('error', (cause: NodeJS.ErrnoException) => {
      if (!CLIENT_LEFT.includes(cause.code)) this.#ledgerFailed(cause);
    });
    const headers = { 'content-disposition': 'attachment; filename="spend.csv"' };
    return once(csv, 'readable').then(
      () => ({ status: 200, type: 'text/csv', body: csv, headers }),
      () => LEDGER_DOWN,
    );
  }

  readonly #ledgerFailed = (cause: unknown): Reply => {
    const message = `The dashboard could not read the ledger, so it shows no history. Check the ledger's database. ${cause}`;
    this.#sources.limiter.warn({ code: 'dashboard_failed', message, cause }, 'ledger');
    return LEDGER_DOWN;
  };
}
