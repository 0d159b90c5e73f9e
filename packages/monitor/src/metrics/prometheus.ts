import { loadPromClient } from '@tokenweir/lazy/monitor';
import type * as PromClient from 'prom-client';
import { type Instrument, instrument, type Labels, type Limiters } from './instruments.js';

/** Adds metrics to a `prom-client` registry, by default its global one. Returns a function that stops them. */
export function prometheusMetrics(limiters: Limiters, registry?: { registerMetric(metric: never): void }): () => void {
  const client = loadPromClient();
  const registers = [(registry ?? client.register) as PromClient.Registry];
  const optionsOf = ({ name, help, labels }: Instrument, suffix = '') => ({
    name: `tokenweir_${name}${suffix}`,
    help,
    labelNames: labels,
    registers,
  });

  return instrument(limiters, {
    counter(about) {
      // `inc` hashes its labels each time, so amounts are summed here until the next scrape.
      const sums = new Map<string, { readonly labels: Labels; amount: number }>();
      const counter: PromClient.Counter = new client.Counter({
        ...optionsOf(about, '_total'),
        collect() {
          for (const sum of sums.values()) {
            if (sum.amount > 0) counter.inc(sum.labels, sum.amount);
            sum.amount = 0;
          }
        },
      });
      return (labels) => {
        const id = JSON.stringify(labels);
        const sum = sums.get(id) ?? { labels, amount: 0 };
        sums.set(id, sum);
        return (amount) => {
          sum.amount += amount;
        };
      };
    },
    histogram(about, buckets) {
      const histogram = new client.Histogram({ ...optionsOf(about, '_seconds'), buckets });
      return (labels) => histogram.labels(labels).observe;
    },
    gauge(about, collect) {
      const gauge: PromClient.Gauge = new client.Gauge({
        ...optionsOf(about),
        collect: () => collect((labels, value) => gauge.set(labels, value)),
      });
    },
  });
}
