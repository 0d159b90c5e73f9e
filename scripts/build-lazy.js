// Builds packages/lazy into dist/lazy, as CommonJS files that need nothing but a bundler's own `require`.
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire, isBuiltin } from 'node:module';
import { join, resolve } from 'node:path';
import { build } from 'esbuild';

const SOURCE = 'packages/lazy/src';
const TARGET = 'dist/lazy';
/** Other people's files that are in `embedded/`. */
const EMBEDDED_PACKAGES = ['node_modules/tiktoken', 'node_modules/uplot', 'node_modules/preact'];

/** An app that is bundled as ESM has no `require` for Node's own modules. */
const builtinsWithoutRequire = {
  name: 'builtins-without-require',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^[\w:/]+$/ }, ({ path }) => (isBuiltin(path) ? { path, namespace: 'builtin' } : undefined));
    onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule('${path}');`,
    }));
  },
};

function embed() {
  mkdirSync(join(TARGET, 'embedded'), { recursive: true });
  for (const name of readdirSync(join(SOURCE, 'embedded'))) {
    const value = createRequire(import.meta.url)(resolve(SOURCE, 'embedded', name));
    writeFileSync(join(TARGET, 'embedded', name), `module.exports = ${JSON.stringify(value)};\n`);
  }
}

/** Gives the folders of the packages that it has bundled. */
async function vendor() {
  const { metafile } = await build({
    entryPoints: [join(SOURCE, 'vendored/*.cjs')],
    outdir: join(TARGET, 'vendored'),
    outExtension: { '.js': '.cjs' },
    bundle: true,
    platform: 'node',
    mainFields: ['module', 'main'],
    plugins: [builtinsWithoutRequire],
    metafile: true,
  });
  return Object.keys(metafile.inputs).flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
}

function noticeOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  return `${name} ${version} (${license})\n\n${file ? readFileSync(join(folder, file), 'utf8').trim() : ''}\n`;
}

embed();
const packages = new Set([...EMBEDDED_PACKAGES, ...(await vendor())]);
writeFileSync(join(TARGET, 'LICENSES.txt'), [...packages].map(noticeOf).join('\n\n'));
for (const name of ['index.cjs', 'monitor.cjs']) cpSync(join(SOURCE, name), join(TARGET, name));
