/** The page's script and its style sheet, each with its libraries bundled in. */
export function loadDashboardFiles(): { script: string; style: string };
export function loadPromClient(): typeof import('prom-client');
export function loadOpenTelemetry(): typeof import('@opentelemetry/api');
