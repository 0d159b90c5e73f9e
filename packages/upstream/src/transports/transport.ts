import type { ChunkSource, ResponseMessage } from '@tokenweir/http';

export interface RequestMessage {
  readonly url: string;
  readonly method: string;
  /** The names are in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string | Buffer | undefined;
  readonly signal: AbortSignal | undefined;
}

/** A response whose body is still arriving, decompressed. */
export interface ArrivingResponse extends ResponseMessage {
  readonly body: ArrivingBody | undefined;
}

export interface ArrivingBody extends ChunkSource {
  /** It is called if the body fails or is aborted, even while nobody is reading. */
  onFailure: (() => void) | undefined;
}

/** Sends one request, and follows no redirect. */
export type Transport = (request: RequestMessage) => Promise<ArrivingResponse>;

/** These describe a body as it was on the wire, and no longer hold once it has been decompressed or changed. */
const ENCODING_HEADERS = ['content-encoding', 'content-length', 'transfer-encoding'];

export function withoutEncoding(headers: ResponseMessage['headers']): ResponseMessage['headers'] {
  const rest: ResponseMessage['headers'] = {};
  for (const name in headers) if (!ENCODING_HEADERS.includes(name)) rest[name] = headers[name];
  return rest;
}

export function joined(chunks: readonly Buffer[]): Buffer {
  return chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks);
}

/** Gives the chunks of a body to Node's streams, and cancels it if they stop early. */
export async function* chunksOf(body: ChunkSource): AsyncGenerator<Buffer> {
  try {
    for (let chunk = await body.read(); chunk; chunk = await body.read()) yield chunk;
  } finally {
    body.cancel();
  }
}
