import { asBuffer } from '@tokenweir/common';
import type { Clock } from '@tokenweir/core';
import { IdleWatch } from '@tokenweir/http';
import { eventParser, fields, items, parseJson, type ResponseReader } from '@tokenweir/llm';

/** Replies of these types are passed on as they come, whatever the request asked for. */
const STREAMED_TYPES = /event-?stream|ndjson|octet-stream|^(audio|video)\//i;

export interface RelayOptions {
  readonly clock: Clock;
  readonly isStreamed: boolean;
  /** Leaves out the chunk that has only usage. */
  readonly hidesUsage: boolean;
  readonly headers: Readonly<Record<string, string>>;
  /** The body is written to it as it goes by. */
  readonly reader: ResponseReader;
  /** Called once, before the caller sees the end of the body. */
  readonly onEnd: (wasCut: boolean) => void;
}

function isUsageChunk(data: string): boolean {
  if (!/"choices"\s*:\s*\[\s*\]/.test(data)) return false;
  const { usage, choices } = fields(parseJson(data));
  return Boolean(usage) && items(choices).length === 0;
}

function withoutUsageChunk(): (bytes: Uint8Array) => Uint8Array {
  let text = '';
  const write = eventParser({
    onComment(comment) {
      text += `: ${comment}\n\n`;
    },
    onEvent({ event, data }) {
      if (!isUsageChunk(data))
        text += `${event ? `event: ${event}\n` : ''}data: ${data.replaceAll('\n', '\ndata: ')}\n\n`;
    },
  });
  return (bytes) => {
    write(asBuffer(bytes));
    const filtered = Buffer.from(text);
    text = '';
    return filtered;
  };
}

async function streamed(
  body: ReadableStream<Uint8Array>,
  hidesUsage: boolean,
  { clock, reader, onEnd }: RelayOptions,
): Promise<ReadableStream> {
  const source = body.getReader();
  const filter = hidesUsage ? withoutUsageChunk() : undefined;
  let first: Awaited<ReturnType<typeof source.read>> | undefined = await source.read();
  // It is read at once, as the time of a stream's first output counts.
  if (first.value) reader.write(asBuffer(first.value));
  let isOver = false;
  const idleWatch = new IdleWatch(clock, () => {
    finish(true);
    source.releaseLock();
    body.cancel().catch(() => {});
  });

  function finish(wasCut: boolean): void {
    if (isOver) return;
    isOver = true;
    idleWatch.stop();
    reader.end();
    onEnd(wasCut);
  }
  idleWatch.waitForReader();
  // An abort reaches the source even while nobody is reading.
  source.closed.catch(() => finish(true));

  async function pull(controller: ReadableStreamDefaultController): Promise<void> {
    idleWatch.waitForSource();
    const { value } = first ?? (await source.read());
    if (value && !first) reader.write(asBuffer(value));
    first = undefined;
    if (value === undefined) {
      const rest = filter?.(Buffer.from('\n\n'));
      if (rest?.length) controller.enqueue(rest);
      finish(false);
      return controller.close();
    }
    const bytes = filter ? filter(value) : value;
    if (bytes.length === 0) return pull(controller);
    idleWatch.waitForReader();
    controller.enqueue(bytes);
  }
  function cancel(reason: unknown): Promise<void> {
    finish(true);
    return source.cancel(reason);
  }
  return new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
}

/**
 * The response to give the caller, whose body is read for its usage on the way. It resolves only once the first bytes
 * of a stream, or all of any other body, have come. Until then a failure can still go to another target.
 */
export async function relay(response: Response, options: RelayOptions): Promise<Response> {
  const type = response.headers.get('content-type') ?? '';
  const isEventStream = /event-stream/i.test(type);
  let body: ReadableStream | Buffer | null = null;
  if (response.body && (options.isStreamed || STREAMED_TYPES.test(type))) {
    body = await streamed(response.body, options.hidesUsage && isEventStream, options);
  } else {
    const { reader } = options;
    if (response.body) body = Buffer.from(await response.arrayBuffer());
    if (body) reader.write(body);
    reader.end();
    options.onEnd(false);
  }
  return copyOf(response, body, options.headers);
}

/** `fetch` has decoded the body, so the headers about its encoding no longer hold. */
export function copyOf(
  response: Response,
  body: ReadableStream | Buffer | string | null,
  extra: Readonly<Record<string, string>>,
): Response {
  // Hono's server replaces `Response` with a class that would keep the original's headers, which cannot be changed.
  const headers = new Headers(response.headers);
  for (const name of ['content-encoding', 'content-length', 'transfer-encoding']) headers.delete(name);
  for (const name in extra) headers.set(name, extra[name]!);
  return new Response(body, { status: response.status, statusText: response.statusText, headers });
}
