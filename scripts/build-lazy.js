// Builds packages/lazy into dist/lazy, as CommonJS files that need nothing but a bundler's own `require`.
import { cpSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { noticeOf } from './licences.js';

const SOURCE = 'packages/lazy/src';
const TARGET = 'dist/lazy';
/** Other people's files that are in `embedded/`. */
const EMBEDDED_PACKAGES = ['node_modules/tiktoken', 'node_modules/uplot', 'node_modules/preact'];

function embed() {
  mkdirSync(join(TARGET, 'embedded'), { recursive: true });
  for (const name of readdirSync(join(SOURCE, 'embedded'))) {
    const value = createRequire(import.meta.url)(resolve(SOURCE, 'embedded', name));
    writeFileSync(join(TARGET, 'embedded', name), `module.exports = ${JSON.stringify(value)};\n`);
  }
}

embed();
writeFileSync(join(TARGET, 'LICENSES.txt'), EMBEDDED_PACKAGES.map(noticeOf).join('\n\n'));
for (const name of ['index.cjs', 'monitor.cjs']) cpSync(join(SOURCE, name), join(TARGET, name));
