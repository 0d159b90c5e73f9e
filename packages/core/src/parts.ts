import { loadPriceList, Pricing } from '@tokenweir/llm';
import { Announcer } from './announcer.js';
import { Credentials } from './credentials.js';
import { Events } from './events.js';
import { Forecast } from './learning/forecast.js';
import { Activity } from './lease/activity.js';
import type { LeaseHost } from './lease/host.js';
import { LimitRegistry } from './limits/registry.js';
import { type LimiterOptions, settingsOf, storesInUse } from './options.js';
import { Backlogs } from './queue/backlogs.js';
import { Scheduler } from './queue/scheduler.js';
import { Secrets } from './secrets.js';
import { StoreClient } from './stores/client.js';
import type { StoreHost } from './stores/store.js';
import { thresholdEvents } from './thresholds.js';

/** What a `Limiter` is made of. It gives each part only those others that it uses. */
export interface Parts extends LeaseHost {
  readonly registry: LimitRegistry;
  readonly credentials: Credentials;
}

/** Checks the options, builds the parts, and opens the store. */
export function partsFor(options: LimiterOptions): Parts {
  const { limits, store, clock, maxWaitMs, maxQueue, maxQueueBytes, maxKeys, hashKeys, prices } = settingsOf(options);
  const events = new Events(clock);
  const secrets = new Secrets(hashKeys);
  const pricing = new Pricing(prices, (code, message, subject) => events.warn({ code, message }, subject));
  const registry = new LimitRegistry(options.store, secrets, clock, (defined) => {
    store.define?.(defined);
    if (defined.some(({ units }) => units.includes('usd'))) loadPriceList();
  });
  const storeHost: StoreHost = {
    clock,
    maxKeys,
    warn: (warning, subject) => events.warn(warning, subject),
    announce(crossings) {
      for (const event of crossings.flatMap((crossing) => thresholdEvents(crossing, clock.now()))) {
        events.emit('threshold', { ...event, ...secrets.shown(event) });
      }
    },
  };
  const client = new StoreClient(store, registry, storeHost);
  // The limits are checked before the store is opened, which may take a lock.
  const general = registry.compileGeneral(limits);
  store.open(storeHost);
  storesInUse.add(store);
  registry.setGeneral(general);
  return {
    registry,
    credentials: new Credentials(registry, client, clock),
    scheduler: new Scheduler(client, clock, new Backlogs(maxQueue, maxQueueBytes), maxWaitMs),
    forecast: new Forecast(pricing),
    announcer: new Announcer(events, secrets),
    activity: new Activity(),
  };
}
