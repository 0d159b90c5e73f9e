// Builds packages/lazy into dist/lazy, as CommonJS files that need nothing but a bundler's own `require`.
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';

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

function noticeOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  return `${name} ${version} (${license})\n\n${file ? readFileSync(join(folder, file), 'utf8').trim() : ''}\n`;
}

embed();
writeFileSync(join(TARGET, 'LICENSES.txt'), EMBEDDED_PACKAGES.map(noticeOf).join('\n\n'));
for (const name of ['index.cjs', 'monitor.cjs']) cpSync(join(SOURCE, name), join(TARGET, name));
