import { invalid } from '@tokenweir/common';
import { engineOf, Limiter, PRIORITIES, type SettleEvent } from '@tokenweir/core/internal';

export type Labels = Record<string, string>;

export interface Instrument {
  /** Without a prefix or unit, and with underscores. */
  readonly name: string;
  readonly help: string;
  readonly labels: readonly string[];
}

/** Gives the function that records on the series with those labels. It is kept, as looking up labels is slow. */
export type Series = (labels: Labels) => (amount: number) => void;

/** What a metrics library has to provide. */
export interface Backend {
  counter(instrument: Instrument): Series;
  /** Of seconds. */
  histogram(instrument: Instrument, buckets: number[]): Series;
  gauge(instrument: Instrument, collect: (observe: (labels: Labels, value: number) => void) => void): void;
}

/** One limiter, or several by the names to label them with. */
export type Limiters = Limiter | Readonly<Record<string, Limiter>>;

const MAX_MODELS = 50;
const MODEL_NAME = /^[a-z\d][a-z\d.:_-]{0,63}$/;
const WAIT_BUCKETS = [0, 0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60];

/** Clients choose model names, so one gets its own label only if a provider served it, and only while there is room. */
function modelLabeller(): (model: string | undefined, wasServed: boolean) => string {
  const known = new Set<string>();
  return (model = '', wasServed) => {
    if (known.has(model)) return model;
    if (wasServed && known.size < MAX_MODELS && MODEL_NAME.test(model)) known.add(model);
    return known.has(model) ? model : 'other';
  };
}

/** A counter cannot go down, so a correction downwards is taken off what is next added to the same series. */
function correctable(series: Series): Series {
  return (labels) => {
    const add = series(labels);
    let credit = 0;
    return (amount) => {
      const net = amount - credit;
      credit = Math.max(-net, 0);
      if (net > 0) add(net);
    };
  };
}

function memo<Value>(make: (name: string) => Value): (name: string) => Value {
  const known = new Map<string, Value>();
  return (name) => known.get(name) ?? known.set(name, make(name)).get(name)!;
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
  const stops = engines.flatMap(({ limiter, engine: { events } }) => {
    const ofPriority = memo((priority) => ({
      admitted: decisions({ limiter, decision: 'admitted', priority, code: '', limit: '' }),
      waited: waits({ limiter, priority }),
    }));
    const ofModel = memo((model) => ({
      input: tokens({ limiter, model, type: 'input' }),
      cached: tokens({ limiter, model, type: 'cached_input' }),
      output: tokens({ limiter, model, type: 'output' }),
      spent: usd({ limiter, model }),
    }));
    function count({ calls, source }: SettleEvent, sign: number): void {
      for (const { model, usage, usd } of calls) {
        const series = ofModel(labelOf(model, source === 'reported' && usage.inputTokens > 0));
        series.input(sign * (usage.inputTokens - usage.cacheReadTokens));
        series.cached(sign * usage.cacheReadTokens);
        series.output(sign * usage.outputTokens);
        series.spent(sign * usd);
      }
    }
    return [
      events.on('admit', ({ priority, waitedMs, repeat }) => {
        const series = ofPriority(priority);
        if (!repeat) series.admitted(1);
        if (!repeat || waitedMs > 0) series.waited(Math.max(waitedMs, 0) / 1000);
      }),
      events.on('refuse', ({ priority, code, limit = '', shadow }) => {
        decisions({ limiter, decision: shadow ? 'shadow_refused' : 'refused', priority, code, limit })(1);
      }),
      events.on('settle', (event) => {
        if (event.replaces) count(event.replaces, -1);
        count(event, 1);
      }),
      events.on('attempt', ({ target, kind }) => attempts({ limiter, target, kind })(1)),
    ];
  });
  return () => {
    engines.length = 0;
    for (const stop of stops) stop();
  };
}
