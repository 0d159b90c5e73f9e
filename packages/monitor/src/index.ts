export type { Alert, Channel } from './alerts/alert.js';
export { pagerDuty, slack, webhook } from './alerts/channels.js';
export { type Alerts, sendAlerts } from './alerts/index.js';
export { type Dashboard, dashboard } from './dashboard/index.js';
export { openTelemetryMetrics } from './metrics/opentelemetry.js';
export { prometheusMetrics } from './metrics/prometheus.js';
