import { invalid } from '@tokenweir/common';
import type { Limiter } from '@tokenweir/core';
import { checkLimiter } from '../check.js';
import { alertOf, type Channel } from './alert.js';
import { DeliveryQueue } from './delivery-queue.js';

export interface Alerts {
  /** Stops listening, and resolves once the alerts that are waiting have had a last try. */
  close(): Promise<void>;
}

/** Delivers the limiter's `threshold` events to each channel, in the background. */
export function sendAlerts(limiter: Limiter, channels: readonly Channel[]): Alerts {
  checkLimiter(limiter);
  if (!Array.isArray(channels) || channels.length === 0 || channels.some((each) => typeof each !== 'function')) {
    throw invalid('channels', 'a list such as [slack(url), (alert) => ...]', channels);
  }
  const queues = channels.map((channel) => new DeliveryQueue(channel, limiter));
  const stop = limiter.on('threshold', (event) => {
    const alert = alertOf(event);
    for (const queue of queues) queue.send(alert);
  });
  return {
    async close() {
      stop();
      await Promise.all(queues.map((queue) => queue.close()));
    },
  };
}
