/** The two builds of tokenweir that are measured, and the benchmarks' programs as they run on each. */

import { execFileSync, execSync, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { build } from 'esbuild';

export const RELEASED = '793b4b4';

const PROGRAMS = ['http-server', 'gateway-server', 'gateway-provider', 'quick/worker'] as const;

/** Gives the file of a program that imports one build as `tokenweir`. */
export type Build = (program: (typeof PROGRAMS)[number]) => URL;

/** The programs are compiled ahead, because a TypeScript loader would slow the start of every process. */
async function programsOn(name: string, packageFolder: string): Promise<Build> {
  const outdir = `.cache/quick/${name}`;
  const fileOf = (specifier: string): string =>
    pathToFileURL(`${packageFolder}/dist/${specifier.split('/')[1] ?? 'index'}.js`).href;
  rmSync(outdir, { recursive: true, force: true });
  await build({
    entryPoints: PROGRAMS.map((program) => `bench/${program}.ts`),
    outdir,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
    plugins: [
      {
        name: 'tokenweir',
        setup: ({ onResolve }) =>
          onResolve({ filter: /^tokenweir(\/|$)/ }, ({ path }) => ({ path: fileOf(path), external: true })),
      },
    ],
  });
  return (program) => pathToFileURL(`${outdir}/${program}.js`);
}

export const currentBuild = (): Promise<Build> => programsOn('current', resolve('.'));

/** It is built once, with its own dependencies. There is none if this clone lacks the commit. */
export async function releasedBuild(): Promise<Build | undefined> {
  const folder = resolve(`.cache/released-${RELEASED}`);
  if (!existsSync(folder)) {
    if (spawnSync('git', ['cat-file', '-e', `${RELEASED}^{commit}`]).status !== 0) return undefined;
    console.log(`Building the released commit ${RELEASED}, which is done only once.\n`);
    const cwd = `${folder}-unfinished`;
    rmSync(cwd, { recursive: true, force: true });
    mkdirSync(cwd, { recursive: true });
    execFileSync('git', ['archive', '--output', `${cwd}/source.tar`, RELEASED]);
    execSync('tar -xf source.tar && npm ci --silent --include=dev --ignore-scripts && npm run --silent build', {
      cwd,
      stdio: 'inherit',
    });
    renameSync(cwd, folder);
  }
  return programsOn('released', folder);
}
