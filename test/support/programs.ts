import { spawnSync } from 'node:child_process';

/** The path of a program that some tests need. They are skipped without it, except in CI, which installs it. */
export function findProgram(...names) {
  const path = names.map((name) => name && String(spawnSync('which', [name]).stdout ?? '').trim()).find(Boolean);
  if (!path && process.env.CI) throw new Error(`CI needs ${names.at(-1)}.`);
  return path;
}
