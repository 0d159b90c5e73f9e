import { execFileSync } from 'node:child_process';

/** Installs packages that only a benchmark needs into `folder`, without running their scripts. */
export function install(folder: string, ...packages: string[]): void {
  execFileSync(
    'npm',
    ['install', '--silent', '--ignore-scripts', '--no-package-lock', '--prefix', folder, ...packages],
    {
      shell: process.platform === 'win32',
    },
  );
}
