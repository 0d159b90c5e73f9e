import fs from 'node:fs';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { crc32 } from 'node:zlib';

/*
 * A file of lines that only grows, after a header of fixed width:
 *
 *     tokenweir-state <version> <bytes of lines> <their CRC-32>
 *
 * Lines are synced first and the header is rewritten after, in one sector. That is the commit: bytes past the stated
 * length are a write that never finished, while a file that is short of it, or fails the checksum, is damaged.
 */

/** Format 2 adds each account's margin, terms and anchor, and hashes secret keys. A file in format 1 is read in the same way. */
const VERSION = 2;
const HEADER = /^tokenweir-state (\d+) (\d{15}) ([\da-f]{8})\n/;

const write = promisify(fs.write);
const sync = promisify(fs.fdatasync);

function headerOf(length: number, checksum: number): string {
  return `tokenweir-state ${VERSION} ${String(length).padStart(15, '0')} ${checksum.toString(16).padStart(8, '0')}\n`;
}

const HEADER_BYTES = headerOf(0, 0).length;

export class Journal {
  /** The length of the committed lines, in bytes. */
  length: number;
  #checksum: number;
  readonly #descriptor: number;

  private constructor(descriptor: number, length: number, checksum: number) {
    this.#descriptor = descriptor;
    this.length = length;
    this.#checksum = checksum;
  }

  /** Begins a journal that takes the place of `path` only on `publish`. */
  static draft(path: string): Journal {
    const journal = new Journal(fs.openSync(`${path}.tmp`, 'w', 0o600), 0, 0);
    fs.writeSync(journal.#descriptor, headerOf(0, 0), 0);
    return journal;
  }

  /** Gives each committed line to `onLine`. Throws, and changes nothing, if the file is damaged. */
  static open(path: string, onLine: (line: string) => void): Journal {
    if (!fs.existsSync(path)) return Journal.draft(path).publish(path);
    const file = fs.readFileSync(path);
    const version = Number(/^tokenweir-state (\d+) /.exec(file.toString('latin1', 0, HEADER_BYTES))?.[1]);
    if (version > VERSION) throw new Error(`tokenweir: ${path} is in format ${version}, from a newer tokenweir.`);

    const [, , length, checksum = ''] = HEADER.exec(file.toString('latin1', 0, HEADER_BYTES)) ?? [];
    const lines = file.subarray(HEADER_BYTES, HEADER_BYTES + Number(length));
    if (!(version >= 1) || lines.length !== Number(length) || crc32(lines) !== Number.parseInt(checksum, 16)) {
      throw new Error(
        `tokenweir: ${path} is damaged, or is not a state file. It was left as it is. Restore it from a backup, or ` +
          'move it away to start with nothing spent.',
      );
    }
    for (let start = 0, end = lines.indexOf('\n'); end !== -1; start = end + 1, end = lines.indexOf('\n', start)) {
      onLine(lines.toString('utf8', start, end));
    }
    return new Journal(fs.openSync(path, 'r+'), lines.length, crc32(lines));
  }

  async append(lines: Buffer): Promise<void> {
    if (lines.length === 0) return;
    for (let done = 0; done < lines.length; ) {
      const position = HEADER_BYTES + this.length + done;
      done += (await write(this.#descriptor, lines, done, lines.length - done, position)).bytesWritten;
    }
    await sync(this.#descriptor);
    const checksum = crc32(lines, this.#checksum);
    await write(this.#descriptor, headerOf(this.length + lines.length, checksum), 0);
    await sync(this.#descriptor);
    this.length += lines.length;
    this.#checksum = checksum;
  }

  /** Appends at once, for a process that is exiting. `lines` must begin with those of any unfinished `append`. */
  appendLast(lines: Buffer): void {
    if (fs.writeSync(this.#descriptor, lines, 0, lines.length, HEADER_BYTES + this.length) < lines.length) return;
    fs.fdatasyncSync(this.#descriptor);
    fs.writeSync(this.#descriptor, headerOf(this.length + lines.length, crc32(lines, this.#checksum)), 0);
  }

  publish(path: string): Journal {
    fs.fdatasyncSync(this.#descriptor);
    fs.renameSync(`${path}.tmp`, path);
    // The rename lasts through a power cut only once the folder is synced, which Windows has no way to ask for.
    if (process.platform !== 'win32') {
      fs.open(dirname(path), 'r', (error, folder) => error || fs.fsync(folder, () => fs.close(folder, () => {})));
    }
    return this;
  }

  close(): void {
    fs.close(this.#descriptor, () => {});
  }
}
