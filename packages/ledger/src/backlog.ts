/** A batch ends once it has this many characters, which is about 1,200 rows. */
const BATCH_SIZE = 256 * 1024;

export interface Batch {
  readonly lines: readonly string[];
  /** The position after its last line. */
  readonly end: number;
}

/**
 * The rows that are only in memory, as lines of JSON, oldest first. A position counts the lines that were ever added. The
 * database and the spool may be given the same lines at once, and whichever confirms them first releases them.
 */
export class Backlog {
  readonly #lines: string[] = [];
  #start = 0;
  #size = 0;

  /** The position of the oldest line. */
  get start(): number {
    return this.#start;
  }

  /** The position that the next line will have. */
  get end(): number {
    return this.#start + this.#lines.length;
  }

  /** The number of characters. */
  get size(): number {
    return this.#size;
  }

  add(line: string): void {
    this.#lines.push(line);
    this.#size += line.length;
  }

  /** The oldest lines. They stay until they are released. */
  nextBatch(): Batch {
    let count = 0;
    for (let size = 0; count < this.#lines.length && size < BATCH_SIZE; count++) size += this.#lines[count]!.length;
    return { lines: this.#lines.slice(0, count), end: this.#start + count };
  }

  release({ end }: Batch): void {
    if (end <= this.#start) return;
    for (const line of this.#lines.splice(0, end - this.#start)) this.#size -= line.length;
    this.#start = end;
  }
}
