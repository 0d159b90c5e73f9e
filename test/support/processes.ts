import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { onTestFinished, vi } from 'vitest';

export const root = fileURLToPath(new URL('../..', import.meta.url));

/** Runs a program until it exits or the test ends. */
export function start(command, args, { cwd = root, env = {}, ...options } = {}) {
  const child = spawn(command, args, { cwd, env: { ...process.env, PORT: '0', ...env }, ...options });
  const exited = once(child, 'close');
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (data) => (output += data));
  async function kill(signal = 'SIGKILL') {
    child.kill(signal);
    await exited;
  }
  onTestFinished(() => kill());
  return {
    child,
    kill,
    output: () => output,
    exitCode: async () => (await exited)[0],
    /** The match, once the output has one. */
    printed: (pattern) =>
      vi.waitFor(() => output.match(pattern) ?? Promise.reject(new Error(`no ${pattern} in: ${output}`)), {
        interval: 5,
        timeout: 45_000,
      }),
  };
}

export const startNode = (args, options = {}) => start(process.execPath, args, options);

/** With `--liftoff-only`, V8 does not spend seconds optimising PGlite's WebAssembly for so short a run. */
export const startExample = (name, env = {}) =>
  startNode(['--liftoff-only', '--import', 'tsx', `examples/${name}.ts`], { env: { PROVIDER_BASE_URL: '', ...env } });

/** The process warnings that a program has printed. */
export const warningsOf = (program) => program.output().match(/.*Warning: .*/g) ?? [];

/** The charges that an example has printed. */
export const chargesOf = (example) =>
  [...example.output().matchAll(/Charged \$(\S+) \((\w+)\)/g)].map(([, usd, source]) => ({ usd: Number(usd), source }));
