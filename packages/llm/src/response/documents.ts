import type { Chunk } from './event-parser.js';

/** Receives one JSON body or stream event, and how many bytes of it were too large to keep. */
export type OnDocument = (json: string, skippedBytes: number) => void;

/** Turns the chunks of a response into documents. */
export interface Framing {
  readonly isEventStream?: boolean;
  write(chunk: Chunk): void;
  /** The length of the text that has come outside its documents. A provider writes none. */
  strayLength?(): number;
  /** Gives up a last document that lacks its terminator. */
  flush?(): void;
}
