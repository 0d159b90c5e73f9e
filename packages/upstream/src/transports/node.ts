import http from 'node:http';
import https from 'node:https';
import { pipeline, type Readable } from 'node:stream';
import { decoderFor } from '@tokenweir/http';
import { ChunkQueue } from './chunk-queue.js';
import { type ArrivingBody, type ArrivingResponse, chunksOf, type Transport } from './transport.js';

export function bodyFrom(stream: Readable): ArrivingBody {
  const queue = new ChunkQueue({ resume: () => stream.resume(), abort: () => stream.destroy() });
  stream.on('data', (chunk: Buffer) => queue.push(chunk) || stream.pause());
  stream.on('end', () => queue.end());
  stream.on('error', (error) => queue.fail(error));
  stream.on('close', () => stream.readableEnded || queue.fail(new Error('The response was cut off.')));
  return queue;
}

/** Compression only delays events, so none is asked for. */
export const UNCOMPRESSED: Readonly<Record<string, string>> = { 'accept-encoding': 'identity' };

/** Some servers compress whatever they are asked. */
export function decompressed(response: ArrivingResponse): ArrivingResponse {
  const { body, headers } = response;
  const decoder = body && decoderFor(headers['content-encoding']);
  if (!body || !decoder) return response;
  // A failure of either side reaches the other through the decoder.
  pipeline(chunksOf(body), decoder, () => {}).on('close', () => body.cancel());
  return { ...response, body: bodyFrom(decoder) };
}

/** Sends with Node's global agents, which keep connections open. */
export const nodeTransport: Transport = ({ url, method, headers, body, signal }) =>
  new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const client = url.startsWith('https:') ? https : http;
    const request = client.request(url, { method, headers: Object.assign({}, headers, UNCOMPRESSED) });
    let incoming: Readable | undefined;
    const onAbort = (): void => void (incoming ?? request).destroy(signal!.reason);
    signal?.addEventListener('abort', onAbort);
    request.on('close', () => signal?.removeEventListener('abort', onAbort));
    request.on('error', reject);
    request.on('response', (response) => {
      incoming = response;
      resolve(decompressed({ status: response.statusCode!, headers: response.headers, body: bodyFrom(response) }));
    });
    request.end(body);
  });
