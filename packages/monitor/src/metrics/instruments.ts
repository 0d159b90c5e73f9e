import { invalid, shorten } from '@tokenweir/common';
import type { Limiter, LimiterEvents } from '@tokenweir/core';
import { checkLimiter, isLimiter } from '../check.js';

export type Labels = Record<string, string>;

export interface Instrument {
  /** The name has underscores, and no prefix or unit. */
  readonly name: string;
  readonly help: string;
  readonly labels: readonly string[];
}

/** Gives the function that records on the series with those labels. It is kept, as looking up labels is slow. */
export type Series = (labels: Labels) => (amount: number) => void;

/** What a metrics library has to provide. */
export interface Backend {
  counter(instrument: Instrument): Series;
  /** Its values are in seconds. */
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
  /** Each label is a copy, since a model's name may be a slice that keeps a whole body alive. */
  const labels = new Map<string, string>();
  return (model = '', wasServed) => {
    const known = labels.get(model);
    if (known !== undefined) return known;
    if (!wasServed || labels.size >= MAX_MODELS || !MODEL_NAME.test(model)) return 'other';
    const copy = shorten(model);
    labels.set(copy, copy);
    return copy;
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
  const named = Object.entries(isLimiter(limiters) ? { default: limiters } : limiters);
  for (const [, each] of named) checkLimiter(each);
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
    for (const [limiter, each] of named) {
      for (const [priority, count] of Object.entries(each.status().queued)) observe({ limiter, priority }, count);
    }
  });
  backend.gauge(about('active_leases', 'Leases open'), (observe) => {
    for (const [limiter, each] of named) observe({ limiter }, each.stats().active);
  });
  backend.gauge(about('store_up', '1 while the store is working'), (observe) => {
    for (const [limiter, each] of named) observe({ limiter }, Number(each.status().store.isUp));
  });

  const labelOf = modelLabeller();
  const stops = named.flatMap(([limiter, each]) => {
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
    function count({ calls, source }: LimiterEvents['settle'], sign: number): void {
      for (const { model, usage, usd } of calls) {
        const series = ofModel(labelOf(model, source === 'reported' && usage.inputTokens > 0));
        series.input(sign * (usage.inputTokens - usage.cacheReadTokens));
        series.cached(sign * usage.cacheReadTokens);
        series.output(sign * usage.outputTokens);
        series.spent(sign * usd);
      }
    }
    return [
      each.on('admit', ({ priority, waitedMs, repeat }) => {
        const series = ofPriority(priority);
        if (!repeat) series.admitted(1);
        if (!repeat || waitedMs > 0) series.waited(Math.max(waitedMs, 0) / 1000);
      }),
      each.on('refuse', ({ priority, code, limit = '', shadow }) => {
        decisions({ limiter, decision: shadow ? 'shadow_refused' : 'refused', priority, code, limit })(1);
      }),
      each.on('settle', (event) => {
        if (event.replaces) count(event.replaces, -1);
        count(event, 1);
      }),
      each.on('attempt', ({ target, kind }) => attempts({ limiter, target, kind })(1)),
    ];
  });
  return () => {
    named.length = 0;
    for (const stop of stops) stop();
  };
}
