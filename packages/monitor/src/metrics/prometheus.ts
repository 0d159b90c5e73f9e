import { createRequire } from 'node:module';
import type * as PromClient from 'prom-client';
import { type Instrument, instrument, type Limiters } from './instruments.js';

/** Adds metrics to a `prom-client` registry, by default its global one. Returns a function that stops them. */
export function prometheusMetrics(limiters: Limiters, registry?: { registerMetric(metric: never): void }): () => void {
  const client: typeof PromClient = createRequire(import.meta.url)('prom-client');
  const registers = [(registry ?? client.register) as PromClient.Registry];
  const optionsOf = ({ name, help, labels }: Instrument, suffix = '') => ({
    name: `tokenweir_${name}${suffix}`,
    help,
    labelNames: labels,
    registers,
  });

  return instrument(limiters, {
    counter(about) {
      const counter = new client.Counter(optionsOf(about, '_total'));
      return (labels, amount) => counter.inc(labels, amount);
    },
    histogram(about, buckets) {
      const histogram = new client.Histogram({ ...optionsOf(about, '_seconds'), buckets });
      return (labels, seconds) => histogram.observe(labels, seconds);
    },
    gauge(about, collect) {
      const gauge: PromClient.Gauge = new client.Gauge({
        ...optionsOf(about),
        collect: () => collect((labels, value) => gauge.set(labels, value)),
      });
    },
  });
}
