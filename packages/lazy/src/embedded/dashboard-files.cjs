const { buildSync } = require('esbuild');

const bundle = (path) =>
  buildSync({ entryPoints: [require.resolve(path)], bundle: true, format: 'esm', minify: true, write: false })
    .outputFiles[0].text;

module.exports = {
  script: bundle('../../../monitor/browser/src/main.tsx'),
  style: bundle('../../../monitor/browser/src/style.css'),
};
