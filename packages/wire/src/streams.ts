/** Between messages, and the streams of Node and of the Fetch standard. */

import { Readable } from 'node:stream';
import { type BodySink, type BodySource, type Flow, isArriving, type ResponseMessage } from './message.js';

export function pipeReadable(stream: Readable, sink: BodySink): Flow {
  stream.on('data', (chunk: Buffer) => sink.write(chunk) || stream.pause());
  stream.on('end', () => sink.end());
  stream.on('error', () => {});
  stream.on('close', () => stream.readableEnded || sink.fail(stream.errored ?? new Error('The response was cut off.')));
  return { resume: () => stream.resume(), cancel: () => stream.destroy() };
}

export function toReadable(source: BodySource): Readable {
  const stream = new Readable({
    read: () => source.resume(),
    destroy(error, done) {
      source.cancel(error ?? undefined);
      done(error);
    },
  });
  source.pipe({
    write: (chunk) => stream.push(chunk),
    end: () => stream.push(null),
    fail: (error) => stream.destroy(error as Error),
  });
  return stream;
}

export function toResponse({ status, statusText, headers: given, body }: ResponseMessage): Response {
  const headers: [string, string][] = [];
  for (const name in given) {
    const values = given[name] ?? [];
    if (Array.isArray(values)) for (const value of values) headers.push([name, value]);
    else headers.push([name, values]);
  }
  return new Response(isArriving(body) ? toStream(body) : body, { status, statusText, headers });
}

function toStream(source: BodySource): ReadableStream<Uint8Array> {
  let failure: { readonly error: unknown } | undefined;
  // An error would throw away the chunks that are queued, so it waits until those have been read.
  function pull(controller: ReadableStreamDefaultController<Uint8Array>): void {
    if (!failure) source.resume();
    else if (controller.desiredSize === 0) controller.error(failure.error);
  }
  function start(controller: ReadableStreamDefaultController<Uint8Array>): void {
    source.pipe({
      write(chunk) {
        controller.enqueue(chunk);
        // The next read resumes the source, which thus knows when it is being waited for.
        return false;
      },
      end: () => controller.close(),
      fail(error) {
        failure = { error };
        pull(controller);
      },
    });
  }
  return new ReadableStream({ start, pull, cancel: (reason) => source.cancel(reason) }, { highWaterMark: 0 });
}
