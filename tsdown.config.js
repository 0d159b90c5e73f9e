import { defineConfig } from 'tsdown';

const SUBPATHS = ['express', 'koa', 'fastify', 'monitor', 'redis', 'store', 'upstream'];

// The workspaces are bundled into one package. Its entry points share chunks, so an app loads one copy of each module.
export default defineConfig([
  {
    entry: {
      index: 'packages/core/src/index.ts',
      ...Object.fromEntries(SUBPATHS.map((name) => [name, `packages/${name}/src/index.ts`])),
    },
    loader: { '.lua': 'text' },
    dts: { oxc: true },
    fixedExtension: false,
  },
  {
    entry: { 'dashboard-page': 'packages/monitor/browser/src/main.ts' },
    platform: 'browser',
    dts: false,
  },
]);
