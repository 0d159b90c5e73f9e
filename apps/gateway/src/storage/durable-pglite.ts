/** Opens PGlite so that what it has committed survives a crash or a power cut. By default it never syncs to disk. */

import { existsSync, fsyncSync } from 'node:fs';
import { mkdir, open, readdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { PGlite } from '@electric-sql/pglite';
import { NodeFS } from '@electric-sql/pglite/nodefs';

/** `-F` turns syncing off. Of the ways to sync, only `fsync` reaches the file system. */
const START_PARAMS = [...PGlite.defaultStartParams.filter((each) => each !== '-F'), '-c', 'wal_sync_method=fsync'];

/** Emscripten's file system for Node. `nfd` is a file's real descriptor. */
interface EmscriptenNodeFS {
  stream_ops: { fsync?(stream: { nfd: number; node: { isFolder: boolean } }): number };
}

/** Windows cannot sync a folder, and does not need to. */
const SYNCS_FOLDERS = process.platform !== 'win32';

class SyncingFS extends NodeFS {
  override async init(...args: Parameters<NodeFS['init']>): ReturnType<NodeFS['init']> {
    const { emscriptenOpts } = await super.init(...args);
    emscriptenOpts.preRun!.push(({ NODEFS }) => {
      (NODEFS as unknown as EmscriptenNodeFS).stream_ops.fsync = ({ nfd, node }) => {
        if (SYNCS_FOLDERS || !node.isFolder) fsyncSync(nfd);
        return 0;
      };
    });
    return { emscriptenOpts };
  }
}

async function sync(path: string, isFolder: boolean): Promise<void> {
  if (isFolder && !SYNCS_FOLDERS) return;
  const file = await open(path, isFolder ? 'r' : 'r+');
  await file.sync().finally(() => file.close());
}

async function syncTree(folder: string): Promise<void> {
  const entries = await readdir(folder, { withFileTypes: true });
  const pathsOf = (isFolder: boolean): string[] =>
    entries.filter((entry) => entry.isDirectory() === isFolder).map(({ name }) => join(folder, name));
  await Promise.all(pathsOf(false).map((path) => sync(path, false)));
  for (const path of pathsOf(true)) await syncTree(path);
  await sync(folder, true);
}

/** The folder gets its name only once it is whole, so a start that is cut off leaves nothing in the way of the next. */
async function create(folder: string): Promise<void> {
  const draft = `${folder}.draft`;
  await rm(draft, { recursive: true, force: true });
  await mkdir(draft, { mode: 0o700 });
  const db = await PGlite.create({ fs: new NodeFS(draft) });
  await db.close();
  await syncTree(draft);
  await rename(draft, folder);
  await sync(dirname(folder), true);
}

export async function openDatabase(folder: string): Promise<PGlite> {
  if (!existsSync(folder)) await create(folder);
  return PGlite.create({ fs: new SyncingFS(folder), startParams: START_PARAMS });
}
