import type { Announcer } from '../announcer.js';
import type { Forecast } from '../learning/forecast.js';
import type { Scheduler } from '../queue/scheduler.js';
import type { Activity } from './activity.js';

/** What a limiter lends its leases. */
export interface LeaseHost {
  readonly scheduler: Scheduler;
  readonly forecast: Forecast;
  readonly announcer: Announcer;
  readonly activity: Activity;
}
