/** The text of the chart library, of its style sheet and of the page's own script. */
export function loadDashboardFiles(): { charts: string; chartStyle: string; script: string };
export function loadPromClient(): typeof import('prom-client');
export function loadOpenTelemetry(): typeof import('@opentelemetry/api');
