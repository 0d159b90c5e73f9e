import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { root } from '../support/processes.js';

const read = (path) => readFileSync(join(root, path), 'utf8');
const pages = [
  'README.md',
  'CHANGELOG.md',
  'packages/core/src/queue/README.md',
  ...readdirSync(join(root, 'docs'))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];

test('every value that is exported is in the docs', async () => {
  const docs = pages.map(read).join('\n');
  const entries = Object.keys(JSON.parse(read('package.json')).exports).filter((entry) => entry !== './package.json');
  const modules = await Promise.all(entries.map((entry) => import(`tokenweir${entry.slice(1)}`)));
  expect(modules.flatMap(Object.keys).filter((name) => !new RegExp(`\\b${name}\\b`).test(docs))).toEqual([]);
});

test("the docs' links lead somewhere", () => {
  const anchorsOf = (page) =>
    [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!http)([^)#]*)#?([^)]*)\)/g)].filter(([, path, anchor]) => {
      const target = path ? join(dirname(page), path) : page;
      return !existsSync(join(root, target)) || (anchor && !anchorsOf(target).includes(anchor));
    }),
  );
  expect(broken.map(([link]) => link)).toEqual([]);
});

test("the docs' code samples type-check", () => {
  const folder = join(root, '.cache/samples');
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  const files = pages.flatMap((page) =>
    [...read(page).matchAll(/```ts\n(.*?)```/gs)].map(([, code], index) => {
      // The second sample of the stores page imports the first.
      const name = page === 'docs/stores.md' && index === 0 ? 'folder-store' : `${page.replace(/\W/g, '-')}-${index}`;
      const file = join(folder, `${name}.ts`);
      writeFileSync(file, code);
      return file;
    }),
  );
  const flags = ['--ignoreConfig', '--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node'];
  // NestJS has decorators on parameters.
  flags.push('--experimentalDecorators');
  const { status, stdout } = spawnSync(join(root, 'node_modules/.bin/tsc'), [...flags, ...files], { encoding: 'utf8' });
  expect([stdout, status, files.length > 10]).toEqual(['', 0, true]);
});
