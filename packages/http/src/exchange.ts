import type { Departure, MaybePromise } from '@tokenweir/common';
import type { Clock, Refusal } from '@tokenweir/core';
import type { ResponseReader, Upload } from '@tokenweir/llm';
import type { ResponseMessage } from '@tokenweir/wire';
import type { BodyReading } from './body/reading.js';

/** A handler keeps its slot for this long after the client has left. */
export const GRACE_MS = 30_000;

/** A request's body, as far as it can be known before the handler runs. */
export interface Body {
  /** Parsed JSON or text. It is `undefined` if there is none to look at. */
  readonly content: unknown;
  /** An allowance for input that is there but cannot be counted. */
  readonly uncountedTokens: number;
  readonly bytes: number;
  /** It is there if the body is a multipart form. */
  readonly upload?: Upload | undefined;
  /** All its bytes, decompressed, if they were read here and a proxy may want them. */
  readonly raw?: Buffer | undefined;
  /** Whether `content` is the very object that the handler will get, so that a change to it reaches the handler. */
  readonly isShared?: boolean;
}

/** How a response went. */
export interface Ending {
  /** It is `undefined` if the client left before the response began. */
  readonly status: number | undefined;
  /** Whether the client left before it was complete. */
  readonly wasCut: boolean;
  /** Whether the reply went out where it could not be read, as when a handler writes to the connection by itself. */
  readonly isUnseen?: boolean | undefined;
  /** It is `undefined` if the response had no body, or the body was not read. */
  readonly reader: ResponseReader | undefined;
  /** When the response closed or the client left, by the limiter's clock. */
  readonly at: number;
}

/** One request and its response, as admission needs them. `node/` and `web/` implement it. */
export interface Exchange {
  readonly method: string | undefined;
  /** Whether it came over a connection, as opposed to being injected by a test. */
  readonly hasConnection: boolean;
  /** The address of the other end of the connection, which may be a proxy. */
  readonly peerAddress: string | undefined;
  /** Whether the response can no longer be sent, because the client left or something else has answered. */
  readonly isOver: boolean;
  readonly headersSent: boolean;
  /** Whether `watch` has been called. Until then nothing listens to the connection or looks at the response's body. */
  readonly isWatched: boolean;
  /** Aborts when the client leaves. It needs `watch`. */
  readonly departure: Departure;
  /**
   * Has `onEnding` called when the response has ended. If the client leaves part-way and the handler still writes the
   * rest, it is called a second time, since the rest may hold the usage. `watch` is called at most once, at any time,
   * and never calls back before it has returned.
   */
  watch(clock: Clock, onEnding: (ending: Ending) => void): void;
  /** One header of the request, by its name in lower case. */
  requestHeader(name: string): string | undefined;
  /** How the response stands, as if it were cut off now. */
  endingSoFar(): MaybePromise<Ending>;
  /** The body that a parser left as `parsed`, or else a copy of the one that is still to be read. */
  readRequest(parsed: unknown, reading: BodyReading): MaybePromise<Body>;
  /** Has the handler get a parsed body that has been changed, with a `Content-Length` that is true of it. */
  noteChangedBody(body: unknown): void;
  /** Has the response's body read for its usage as it goes out. `onBegin` is called when that begins. It needs `watch`. */
  readResponse(onBegin: () => void): void;
  /** Undoes `readResponse`, for a handler that reads the usage itself. */
  ignoreResponse(): void;
  /**
   * Answers for a handler, which is to return the result. There is no message if the client has left. A request's body
   * that is still unread is thrown away.
   */
  send(message: ResponseMessage | undefined): MaybePromise<Response | undefined>;
  /** Sets one header of the response, unless it is too late. */
  setHeader(name: string, value: string): void;
  /** Sets the headers that describe the limits, in place of earlier ones and of any that a provider sent. */
  setLimitHeaders(headers: Record<string, string> | undefined): void;
  /** Notes whether the handler's latest call was refused. A 5xx response then gets the refusal's status and retry headers. */
  setCallRefusal(refusal: Refusal | undefined): void;
  /** Notes that the handler has finished, which frees the slot of a request whose client has left. */
  onHandlerDone(): void;
  /** Like `onHandlerDone`, for a handler that will have finished when its promise has settled. */
  follow(handler: Promise<unknown>): void;
}
