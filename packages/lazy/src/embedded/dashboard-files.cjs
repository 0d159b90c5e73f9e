const { readFileSync } = require('node:fs');
const { transformSync } = require('esbuild');

const read = (name) => readFileSync(require.resolve(name), 'utf8');

module.exports = {
  charts: read('uplot/dist/uPlot.iife.min.js'),
  chartStyle: read('uplot/dist/uPlot.min.css'),
  script: transformSync(read('../../../monitor/browser/src/main.ts'), { loader: 'ts' }).code,
};
