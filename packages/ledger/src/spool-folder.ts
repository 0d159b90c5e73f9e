import { hash } from 'node:crypto';
import { accessSync, constants, lstatSync, mkdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { FOLDER_OPTIONS } from './spool.js';
import type { Warnings } from './warnings.js';

function prepare(folder: string): void {
  mkdirSync(folder, FOLDER_OPTIONS);
  accessSync(folder, constants.W_OK);
}

/** The folder that the user chose. It is tried now, so that a fault is known before the outage that needs it. */
export function chosenFolder(path: string, warnings: Warnings): string {
  const folder = resolve(path);
  try {
    prepare(folder);
  } catch (cause) {
    warnings.spoolFailed(folder, cause);
  }
  return folder;
}

/**
 * A folder in the working directory, or else a temporary one. It is named after the database's `address`, so that the rows
 * for one database never go to another.
 */
export function defaultFolder(address: string, warnings: Warnings): string | undefined {
  const name = `ledger-${hash('sha256', address).slice(0, 12)}`;
  const folder = resolve('.tokenweir', name);
  try {
    prepare(folder);
    return folder;
  } catch (cause) {
    const fallback = temporaryFolder(`tokenweir-${name}`);
    if (fallback) warnings.spoolIsTemporary(folder, fallback, cause);
    else warnings.spoolFailed(folder, cause);
    return fallback;
  }
}

/** Other users can write to the temporary directory, so a folder there is trusted only if it is this user's own. */
function temporaryFolder(name: string): string | undefined {
  const folder = join(tmpdir(), name);
  try {
    prepare(folder);
    const stats = lstatSync(folder);
    return stats.isDirectory() && stats.uid === (process.getuid?.() ?? stats.uid) ? folder : undefined;
  } catch {
    return undefined;
  }
}
