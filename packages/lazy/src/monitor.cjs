exports.loadDashboardFiles = () => require('./embedded/dashboard-files.cjs');

// Bundlers let a missing package pass only if its `require` is inside a `try`.

const missing = (name, cause) => new Error(`tokenweir: these metrics need the package ${name}. Install it.`, { cause });

exports.loadPromClient = () => {
  try {
    return require('prom-client');
  } catch (cause) {
    throw missing('prom-client', cause);
  }
};

exports.loadOpenTelemetry = () => {
  try {
    return require('@opentelemetry/api');
  } catch (cause) {
    throw missing('@opentelemetry/api', cause);
  }
};
