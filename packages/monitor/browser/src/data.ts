import { type Context, createContext } from 'preact';
import { useContext, useEffect, useRef, useState } from 'preact/hooks';

const TIMEOUT_MS = 70_000;

export const IsPaused: Context<boolean> = createContext(false);

export type Parameters = Readonly<Record<string, string | number>>;

export interface Loaded<Data> {
  /** The latest answer. It stays when a later request fails. */
  readonly data: Data | undefined;
  /** What it was asked with. */
  readonly query: string | undefined;
  /** Turns a time in the answer into one on this browser's clock. */
  localTime(time: number): number;
  readonly error: string | undefined;
}

export function queryOf(parameters: Parameters): string {
  return String(new URLSearchParams(Object.entries(parameters).map(([name, value]) => [name, String(value)])));
}

/** The page's own query is kept, as `authorize` may need it. */
export function urlOf(view: string, parameters: Parameters = {}): string {
  const url = new URL(location.href);
  url.hash = '';
  for (const [name, value] of Object.entries({ ...parameters, data: view })) url.searchParams.set(name, String(value));
  return url.href;
}

async function load<Data>(view: string, query: string, signal: AbortSignal): Promise<Data> {
  const response = await fetch(urlOf(view), {
    headers: { 'x-tokenweir-view': query },
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  }).catch(() => Promise.reject(new Error('The server is not answering.')));
  const isOurs = response.headers.get('content-type')?.startsWith(response.ok ? 'application/json' : 'text/plain');
  if (response.ok && isOurs) return response.json();
  // A login that has expired may lead to a page of its own.
  throw new Error(
    response.status === 503 && isOurs ? await response.text() : `The server answered ${response.status}, with no data.`,
  );
}

/** Loads a view whenever its parameters change, and again every `everyMs` unless the page is paused or hidden. */
export function useView<Data extends { now: number }>(
  view: string,
  parameters: Parameters,
  everyMs: number,
): Loaded<Data> {
  const query = queryOf(parameters);
  const isPaused = useRef(false);
  isPaused.current = useContext(IsPaused);
  const [state, setState] = useState<Loaded<Data>>({
    data: undefined,
    query: undefined,
    localTime: Number,
    error: undefined,
  });

  useEffect(() => {
    const stop = new AbortController();
    let timer: ReturnType<typeof setTimeout>;
    async function refresh(isFirst: boolean): Promise<void> {
      const isWanted = (): boolean => isFirst || !(isPaused.current || document.hidden);
      try {
        const data = isWanted() ? await load<Data>(view, query, stop.signal) : undefined;
        const lead = Date.now() - (data?.now ?? 0);
        if (data && isWanted()) setState({ data, query, localTime: (time) => time + lead, error: undefined });
      } catch (error) {
        if (!stop.signal.aborted) setState((last) => ({ ...last, error: (error as Error).message }));
      }
      if (!stop.signal.aborted) timer = setTimeout(refresh, everyMs, false);
    }
    refresh(true);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [view, query, everyMs]);
  return state;
}
