export type { Alert, Channel } from './alerts/alert.js';
export { pagerDuty, slack, webhook } from './alerts/channels.js';
export { type Alerts, sendAlerts } from './alerts/index.js';
