/**
 * The folder where rows wait for the database. Any number of processes share it, with no lock. That is safe because a file
 * appears whole and never changes, and because writing a row to the database twice does no harm. So any process may send
 * any file, and then delete it.
 */

import { randomUUID } from 'node:crypto';
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Clock } from '@tokenweir/core';
import { fromSpooled, toSpooled } from './spool-lines.js';
import type { Warnings } from './warnings.js';

/**
 * A name has the format's version, the time, the writer, a serial number and the size in bytes. Version 2 only adds fields.
 * Its name keeps it from a release that would drop them.
 */
const FILE_NAME = /^v[12]_(?<time>-?\d+)_(?<writer>[\w-]+)_\d+_(?<bytes>\d+)\.(?<ending>jsonl|rejected|tmp)$/;

/** A smaller file is replaced by one with the next rows too, so that a long outage does not leave millions of files. */
const SMALL_FILE_BYTES = 64 * 1024;
/** How often the folder is measured while rows are being added, as other processes add theirs too. */
const MEASURE_MS = 1000;
/** An unfinished file of this age was left by a process that was killed. */
const ABANDONED_MS = 3_600_000;

export const FOLDER_OPTIONS = { recursive: true, mode: 0o700 } as const;
const FILE_OPTIONS = { mode: 0o600, flush: true } as const;

type Ending = 'jsonl' | 'rejected';

interface NewFile {
  readonly path: string;
  readonly temporaryPath: string;
  readonly text: string;
  readonly bytes: number;
}

/** No method throws. A failure raises a warning, and shows in the result. */
export class Spool {
  readonly #folder: string;
  readonly #maxBytes: number;
  readonly #clock: Clock;
  readonly #warnings: Warnings;
  readonly #writer = randomUUID();
  /** Files that were sent and could not be deleted. */
  readonly #sent = new Set<string>();
  #serial = 0;
  /** The size of the folder when it was last measured, plus what this process has added since. */
  #bytes = 0;
  #measuredAt = -Infinity;
  /** This process's latest file, while it is small and has not been listed. */
  #smallFile: NewFile | undefined;
  #lastTask: Promise<unknown> = Promise.resolve();

  constructor(folder: string, maxBytes: number, clock: Clock, warnings: Warnings) {
    this.#folder = folder;
    this.#maxBytes = maxBytes;
    this.#clock = clock;
    this.#warnings = warnings;
  }

  /** Resolves to whether the lines are now on disk. */
  add(lines: readonly string[]): Promise<boolean> {
    return this.#inTurn(async () => {
      const replaced = this.#smallFile;
      const file = this.#newFile((replaced?.text ?? '') + textOf(lines), 'jsonl');
      if (!(await this.#write(file, replaced))) return false;
      this.#smallFile = file.bytes < SMALL_FILE_BYTES ? file : undefined;
      return true;
    });
  }

  /** Like `add`, for a process that is exiting. */
  addSync(lines: readonly string[]): boolean {
    const file = this.#newFile(textOf(lines), 'jsonl');
    if (!this.#hasRoomFor(file.bytes)) return false;
    try {
      mkdirSync(this.#folder, FOLDER_OPTIONS);
      writeFileSync(file.temporaryPath, file.text, FILE_OPTIONS);
      renameSync(file.temporaryPath, file.path);
      this.#bytes += file.bytes;
      return true;
    } catch (cause) {
      this.#warnings.spoolFailed(this.#folder, cause);
      return false;
    }
  }

  /** Keeps lines that the database has rejected in a file that is never sent. Resolves to its path, if it was written. */
  setAside(lines: readonly string[]): Promise<string | undefined> {
    const file = this.#newFile(textOf(lines), 'rejected');
    return this.#inTurn(async () => ((await this.#write(file, undefined)) ? file.path : undefined));
  }

  /** The files to send. This process's own come first, so that processes seldom send the same file. */
  list(): Promise<string[]> {
    return this.#inTurn(async () => {
      // Replacing a listed file would move its rows to one that the caller does not know of.
      this.#smallFile = undefined;
      const own: string[] = [];
      const others: string[] = [];
      for (const name of (await this.#scan()).sort()) {
        const { time, writer, ending } = FILE_NAME.exec(name)?.groups ?? {};
        if (ending === 'jsonl' && !this.#sent.has(name)) (writer === this.#writer ? own : others).push(name);
        if (ending === 'tmp' && this.#clock.now() - Number(time) > ABANDONED_MS) await this.remove(name);
      }
      return [...own, ...others];
    });
  }

  /** Resolves to `undefined` if the file cannot be read, or if another process has already sent it. */
  async read(name: string): Promise<string[] | undefined> {
    const text = await this.#attempt(readFile(join(this.#folder, name), 'utf8'));
    return text
      ?.split('\n')
      .filter((line) => line.trim() !== '')
      .map(fromSpooled);
  }

  async remove(name: string): Promise<void> {
    this.#sent.add(name);
    await this.#attempt(rm(join(this.#folder, name), { force: true }).then(() => this.#sent.delete(name)));
  }

  /** Gives the names in the folder, and measures it by them. */
  async #scan(): Promise<string[]> {
    const names = (await this.#attempt(readdir(this.#folder))) ?? [];
    this.#bytes = names.reduce((sum, name) => sum + Number(FILE_NAME.exec(name)?.groups?.bytes ?? 0), 0);
    this.#measuredAt = this.#clock.now();
    return names;
  }

  #newFile(text: string, ending: Ending): NewFile {
    const bytes = Buffer.byteLength(text);
    const stem = join(this.#folder, `v2_${Math.floor(this.#clock.now())}_${this.#writer}_${this.#serial++}_${bytes}`);
    return { path: `${stem}.${ending}`, temporaryPath: `${stem}.tmp`, text, bytes };
  }

  async #write(file: NewFile, replaced: NewFile | undefined): Promise<boolean> {
    if (this.#clock.now() - this.#measuredAt >= MEASURE_MS) await this.#scan();
    const growth = file.bytes - (replaced?.bytes ?? 0);
    if (!this.#hasRoomFor(growth)) return false;
    try {
      await mkdir(this.#folder, FOLDER_OPTIONS);
      await writeFile(file.temporaryPath, file.text, FILE_OPTIONS);
      await rename(file.temporaryPath, file.path);
    } catch (cause) {
      this.#warnings.spoolFailed(this.#folder, cause);
      await this.#attempt(rm(file.temporaryPath, { force: true }));
      return false;
    }
    this.#bytes += growth;
    if (replaced) await this.#attempt(rm(replaced.path, { force: true }));
    return true;
  }

  #hasRoomFor(bytes: number): boolean {
    const hasRoom = this.#bytes + bytes <= this.#maxBytes;
    if (!hasRoom) this.#warnings.spoolFull(this.#folder, this.#maxBytes);
    return hasRoom;
  }

  /** A missing file is no failure, as another process may have sent it. */
  async #attempt<Result>(operation: Promise<Result>): Promise<Result | undefined> {
    try {
      return await operation;
    } catch (cause) {
      if ((cause as NodeJS.ErrnoException).code !== 'ENOENT') this.#warnings.spoolFailed(this.#folder, cause);
      return undefined;
    }
  }

  #inTurn<Result>(task: () => Promise<Result>): Promise<Result> {
    const result = this.#lastTask.then(task);
    this.#lastTask = result;
    return result;
  }
}

function textOf(lines: readonly string[]): string {
  return `${lines.map(toSpooled).join('\n')}\n`;
}
