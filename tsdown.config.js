import { defineConfig } from 'tsdown';

const SUBPATHS = [
  'express',
  'koa',
  'fastify',
  'nestjs',
  'hono',
  'fetch',
  'monitor',
  'ledger',
  'postgres',
  'redis',
  'store',
  'upstream',
];

/** scripts/build-lazy.js writes these files. */
const LAZY_FILES = { '@tokenweir/lazy': './lazy/index.cjs', '@tokenweir/lazy/monitor': './lazy/monitor.cjs' };

// The workspaces are bundled into one package. Its entry points share chunks, so an app loads one copy of each module.
export default defineConfig({
  entry: {
    index: 'packages/core/src/index.ts',
    ...Object.fromEntries(SUBPATHS.map((name) => [name, `packages/${name}/src/index.ts`])),
  },
  format: ['esm', 'cjs'],
  loader: { '.lua': 'text' },
  dts: { oxc: true },
  sourcemap: true,
  checks: { legacyCjs: false },
  fixedExtension: false,
  deps: { neverBundle: Object.keys(LAZY_FILES) },
  outputOptions: { paths: LAZY_FILES, exports: 'named' },
});
