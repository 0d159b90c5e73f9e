import { engineOf, invalid, Limiter, PRIORITIES, type SettleEvent } from '../../../core/dist/internal.js';

export type Labels = Record<string, string>;

export interface Instrument {
  /** Without a prefix or unit, and with underscores. */
  readonly name: string;
  readonly help: string;
  readonly labels: readonly string[];
}

/** What a metrics library has to provide. */
export interface Backend {
  counter(instrument: Instrument): (labels: Labels, amount: number) => void;
  /** Of seconds. */
  histogram(instrument: Instrument, buckets: number[]): (labels: Labels, seconds: number) => void;
  gauge(instrument: Instrument, collect: (observe: (labels: Labels, value: number) => void) => void): void;
}

/** One limiter, or several by the names to label them with. */
export type Limiters = Limiter | Readonly<Record<string, Limiter>>;

const MAX_MODELS = 50;
const MODEL_NAME = /^[a-z\d][a-z\d.:_-]{0,63}$/;
const WAIT_BUCKETS = [0.001, 0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60];

/** Clients choose model names, so one gets its own label only if a provider served it, and only while there is room. */
function modelLabeller(): (model: string | undefined, wasServed: boolean) => string {
  const known = new Set<string>();
  return (model = '', wasServed) => {
    if (wasServed && known.size < MAX_MODELS && MODEL_NAME.test(model)) known.add(model);
    return known.has(model) ? model : 'other';
  };
}

/** A counter cannot go down, so a correction downwards is taken off what is added next. */
function correctable(add: (labels: Labels, amount: number) => void): (labels: Labels, amount: number) => void {
  const credits = new Map<string, number>();
  return (labels, amount) => {
    const id = amount < 0 || credits.size > 0 ? `${labels.limiter} ${labels.type}` : '';
    const net = amount - (credits.get(id) ?? 0);
    if (net < 0) credits.set(id, -net);
    else credits.delete(id);
    if (net > 0) add(labels, net);
  };
}

/** Feeds `backend` from the limiters' events. Returns a function that stops it. */
export function instrument(limiters: Limiters, backend: Backend): () => void {
  if (typeof limiters !== 'object' || limiters === null)
    throw invalid('limiter', 'the result of createLimiter()', limiters);
  const named = Object.entries(limiters instanceof Limiter ? { default: limiters } : limiters);
  const engines = named.map(([limiter, each]) => ({ limiter, engine: engineOf(each) }));
  const about = (name: string, help: string, ...labels: string[]): Instrument => ({
    name,
    help,
    labels: ['limiter', ...labels],
  });

  const decisions = backend.counter(
    about('decisions', 'Calls admitted or refused', 'decision', 'priority', 'code', 'limit'),
  );
  const tokens = correctable(backend.counter(about('tokens', 'Tokens settled', 'model', 'type')));
  const usd = correctable(backend.counter(about('spend_usd', 'US dollars settled', 'model')));
  const attempts = backend.counter(about('upstream_attempts', 'First tries, retries and failovers', 'target', 'kind'));
  const waits = backend.histogram(about('wait', 'Time that admitted calls waited', 'priority'), WAIT_BUCKETS);
  backend.gauge(about('queue_depth', 'Calls waiting', 'priority'), (observe) => {
    for (const { limiter, engine } of engines) {
      for (const [rank, priority] of ['follow-up', ...PRIORITIES].entries())
        observe({ limiter, priority }, engine.queue.sizeByRank[rank]!);
    }
  });
  backend.gauge(about('active_leases', 'Leases open'), (observe) => {
    for (const { limiter, engine } of engines) observe({ limiter }, engine.active);
  });
  backend.gauge(about('store_up', '1 while the store is working'), (observe) => {
    for (const { limiter, engine } of engines) observe({ limiter }, Number(engine.store.isHealthy));
  });

  const labelOf = modelLabeller();
  function count(limiter: string, { calls, source }: SettleEvent, sign: number): void {
    for (const call of calls) {
      const { inputTokens, outputTokens, cacheReadTokens } = call.usage;
      const model = labelOf(call.model, source === 'reported' && inputTokens > 0);
      tokens({ limiter, model, type: 'input' }, sign * (inputTokens - cacheReadTokens));
      tokens({ limiter, model, type: 'cached_input' }, sign * cacheReadTokens);
      tokens({ limiter, model, type: 'output' }, sign * outputTokens);
      usd({ limiter, model }, sign * call.usd);
    }
  }

  const stops = engines.flatMap(({ limiter, engine: { events } }) => [
    events.on('admit', ({ priority, waitedMs }) => {
      decisions({ limiter, decision: 'admitted', priority, code: '', limit: '' }, 1);
      waits({ limiter, priority }, Math.max(waitedMs, 0) / 1000);
    }),
    events.on('refuse', ({ priority, code, limit = '', shadow }) => {
      decisions({ limiter, decision: shadow ? 'shadow_refused' : 'refused', priority, code, limit }, 1);
    }),
    events.on('settle', (event) => {
      if (event.replaces) count(limiter, event.replaces, -1);
      count(limiter, event, 1);
    }),
    events.on('attempt', ({ target, kind }) => attempts({ limiter, target, kind }, 1)),
  ]);
  return () => {
    engines.length = 0;
    for (const stop of stops) stop();
  };
}
