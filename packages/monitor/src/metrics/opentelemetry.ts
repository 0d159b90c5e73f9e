import type * as Api from '@opentelemetry/api';
import { loadOpenTelemetry } from '@tokenweir/lazy/monitor';
import { instrument, type Limiters } from './instruments.js';

/** Records metrics on an OpenTelemetry meter, by default one of the global provider's. Returns a function that stops them. */
export function openTelemetryMetrics(limiters: Limiters, given?: { createCounter(name: string): unknown }): () => void {
  const meter = (given as Api.Meter | undefined) ?? loadOpenTelemetry().metrics.getMeter('tokenweir');

  return instrument(limiters, {
    counter({ name, help }) {
      const counter = meter.createCounter(`tokenweir.${name}`, { description: help });
      return (labels) => (amount) => counter.add(amount, labels);
    },
    histogram({ name, help }, explicitBucketBoundaries) {
      const histogram = meter.createHistogram(`tokenweir.${name}`, {
        description: help,
        unit: 's',
        advice: { explicitBucketBoundaries },
      });
      return (labels) => (seconds) => histogram.record(seconds, labels);
    },
    gauge({ name, help }, collect) {
      const gauge = meter.createObservableGauge(`tokenweir.${name}`, { description: help });
      gauge.addCallback((result) => collect((labels, value) => result.observe(value, labels)));
    },
  });
}
