import { invalid } from '@tokenweir/common';
import { engineOf, type Limiter } from '@tokenweir/core/internal';
import { alertOf, type Channel } from './alert.js';
import { Courier } from './courier.js';

export interface Alerts {
  /** Stops listening, and resolves once the alerts that are waiting have had a last try. */
  close(): Promise<void>;
}

/** Delivers the limiter's `threshold` events to each channel, in the background. */
export function sendAlerts(limiter: Limiter, channels: readonly Channel[]): Alerts {
  const engine = engineOf(limiter);
  if (!Array.isArray(channels) || channels.length === 0 || channels.some((each) => typeof each !== 'function')) {
    throw invalid('channels', 'a list such as [slack(url), (alert) => ...]', channels);
  }
  const couriers = channels.map((channel) => new Courier(channel, engine));
  const stop = limiter.on('threshold', (event) => {
    const alert = alertOf(event);
    for (const courier of couriers) courier.send(alert);
  });
  return {
    async close() {
      stop();
      await Promise.all(couriers.map((courier) => courier.close()));
    },
  };
}
