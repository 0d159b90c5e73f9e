import fs from 'node:fs';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { crc32 } from 'node:zlib';
import type { FileLock } from './file-lock.js';

/*
 * A file of lines that only grows, after a header of fixed width:
 *
 *     tokenweir-state <version> <bytes of lines> <their CRC-32>
 *
 * Lines are synced first and the header is rewritten after, in one sector. That is the commit: bytes past the stated
 * length are a write that never finished, while a file that is short of it, or fails the checksum, is damaged.
 *
 * A process can be paused, and lose its lock, between any check and the write after it. So one that takes a lock over
 * carries on in a copy, which such a write cannot reach. A commit counts only if the lock is still held after it.
 */

/**
 * Format 2 adds each account's margin, terms and anchor, and hashes secret keys. Format 3 adds its credit. All three are
 * read in the same way.
 */
const VERSION = 3;
const HEADER = /^tokenweir-state (\d+) (\d{15}) ([\da-f]{8})\n/;

const write = promisify(fs.write);
const sync = promisify(fs.fdatasync);

function headerOf(length: number, checksum: number): string {
  return `tokenweir-state ${VERSION} ${String(length).padStart(15, '0')} ${checksum.toString(16).padStart(8, '0')}\n`;
}

const HEADER_BYTES = headerOf(0, 0).length;

/** The committed lines of an open file. Throws if it is damaged. */
function committedLines(descriptor: number, path: string): Buffer {
  // The header is read first, so that a late commit by the file's last holder cannot make it look short.
  const start = Buffer.alloc(HEADER_BYTES);
  const header = start.toString('latin1', 0, fs.readSync(descriptor, start));
  const version = Number(/^tokenweir-state (\d+) /.exec(header)?.[1]);
  if (version > VERSION) throw new Error(`tokenweir: ${path} is in format ${version}, from a newer tokenweir.`);

  const [, , length, checksum = ''] = HEADER.exec(header) ?? [];
  const lines = fs.readFileSync(descriptor).subarray(0, Number(length));
  if (!(version >= 1) || lines.length !== Number(length) || crc32(lines) !== Number.parseInt(checksum, 16)) {
    throw new Error(
      `tokenweir: ${path} is damaged, or is not a state file. It was left as it is. Restore it from a backup, or ` +
        'move it away to start with nothing spent.',
    );
  }
  return lines;
}

export class Journal {
  /** The length of the committed lines, in bytes. */
  length: number;
  #checksum: number;
  readonly #descriptor: number;
  readonly #lock: FileLock;

  private constructor(descriptor: number, lock: FileLock, lines: Buffer) {
    this.#descriptor = descriptor;
    this.#lock = lock;
    this.length = lines.length;
    this.#checksum = crc32(lines);
  }

  /** Begins a journal that takes the place of the state file only on `publish`. */
  static draft(lock: FileLock, lines: Buffer = Buffer.alloc(0)): Journal {
    const draft = new Journal(fs.openSync(lock.draftPath, 'w', 0o600), lock, lines);
    try {
      for (const part of [headerOf(draft.length, draft.#checksum), lines]) fs.writeFileSync(draft.#descriptor, part);
      return draft;
    } catch (error) {
      draft.discard();
      throw error;
    }
  }

  /** Gives each committed line to `onLine`. Throws, and changes nothing, if the file is damaged. */
  static open(path: string, lock: FileLock, onLine: (line: string) => void): Journal {
    if (!fs.existsSync(path)) return Journal.draft(lock).publish(path);
    const descriptor = fs.openSync(path, 'r+');
    try {
      const lines = committedLines(descriptor, path);
      for (let start = 0, end = lines.indexOf('\n'); end !== -1; start = end + 1, end = lines.indexOf('\n', start)) {
        onLine(lines.toString('utf8', start, end));
        lock.renewIfDue();
      }
      lock.confirm();
      // Earlier releases kept their drafts here.
      fs.rmSync(`${path}.tmp`, { force: true });
      const copy = lock.isTakenOver && Journal.#copy(path, lock, lines);
      if (copy) fs.closeSync(descriptor);
      return copy || new Journal(descriptor, lock, lines);
    } catch (error) {
      fs.closeSync(descriptor);
      throw error;
    }
  }

  /** Gives nothing if it fails, because a lack of room for a copy must not prevent a restart. */
  static #copy(path: string, lock: FileLock, lines: Buffer): Journal | undefined {
    let draft: Journal | undefined;
    try {
      draft = Journal.draft(lock, lines);
      return draft.publish(path);
    } catch {
      draft?.discard();
      return undefined;
    }
  }

  async append(lines: Buffer): Promise<void> {
    if (lines.length === 0) return;
    for (let done = 0; done < lines.length; ) {
      this.#lock.confirm();
      const position = HEADER_BYTES + this.length + done;
      done += (await write(this.#descriptor, lines, done, lines.length - done, position)).bytesWritten;
    }
    await sync(this.#descriptor);
    const checksum = crc32(lines, this.#checksum);
    this.#lock.confirm();
    await write(this.#descriptor, headerOf(this.length + lines.length, checksum), 0);
    await sync(this.#descriptor);
    this.#lock.confirm();
    this.length += lines.length;
    this.#checksum = checksum;
  }

  /** Appends at once, for a process that is exiting. `lines` must begin with those of any unfinished `append`. */
  appendLast(lines: Buffer): void {
    if (lines.length === 0 || !this.#lock.renew()) return;
    if (fs.writeSync(this.#descriptor, lines, 0, lines.length, HEADER_BYTES + this.length) < lines.length) return;
    fs.fdatasyncSync(this.#descriptor);
    if (!this.#lock.renew()) return;
    fs.writeSync(this.#descriptor, headerOf(this.length + lines.length, crc32(lines, this.#checksum)), 0);
  }

  publish(path: string): Journal {
    fs.fdatasyncSync(this.#descriptor);
    this.#lock.confirm();
    fs.renameSync(this.#lock.draftPath, path);
    // The rename lasts through a power cut only once the folder is synced, which Windows has no way to ask for.
    if (process.platform !== 'win32') {
      fs.open(dirname(path), 'r', (error, folder) => error || fs.fsync(folder, () => fs.close(folder, () => {})));
    }
    return this;
  }

  /** Removes a draft. The disk has its room back once it is closed. */
  discard(): void {
    fs.rmSync(this.#lock.draftPath, { force: true });
    this.close();
  }

  close(): void {
    fs.close(this.#descriptor, () => {});
  }
}
