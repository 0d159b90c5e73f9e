// Bundles the gateway with the built tokenweir, so that one tarball installs it. Its own dependencies stay outside.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { tsImport } from 'tsx/esm/api';
import { noticeOf } from '../../scripts/licences.js';

const folder = fileURLToPath(new URL('.', import.meta.url));
const { dependencies } = JSON.parse(readFileSync(`${folder}package.json`, 'utf8'));

rmSync(`${folder}dist`, { recursive: true, force: true });
const { metafile } = await build({
  absWorkingDir: folder,
  entryPoints: { cli: 'src/cli.ts', 'database-thread': 'src/storage/database-thread.ts' },
  outdir: 'dist',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  external: Object.keys(dependencies),
  // The bundled CommonJS files need a `require` for Node's own modules.
  banner: {
    js: "import { createRequire as makeRequire } from 'node:module'; const require = makeRequire(import.meta.url);",
  },
  metafile: true,
  logLevel: 'warning',
});

const root = join(folder, '../..');
const packageOf = (input) => input.match(/.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? [];
const bundled = [...new Set(Object.keys(metafile.inputs).flatMap(packageOf))].sort();
const notices = [root, ...bundled.map((each) => join(folder, each))].map(noticeOf);
// The library has embedded some files itself, such as the dashboard's scripts.
const embedded = readFileSync(join(root, 'dist/lazy/LICENSES.txt'), 'utf8');
writeFileSync(`${folder}dist/LICENSES.txt`, [...notices, embedded].join('\n\n'));

const { jsonSchema } = await tsImport('./src/config/json-schema.ts', import.meta.url);
writeFileSync(`${folder}dist/config.schema.json`, `${JSON.stringify(jsonSchema, null, 2)}\n`);
