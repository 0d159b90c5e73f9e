import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { seeded } from '../support/random.js';
import { simulatedNow, sleep } from './clock.js';
import { type Counts, type Dialect, dialectAt, LAST_WORD, SEARCH, words } from './dialects.js';

const REASONING_SHARE = 0.7;
const PARTS = 8;
const FILE_TOKENS = 20_000;
const SEARCHES = 3;

/** A provider on loopback that keeps its own bill. It bills a whole reply in full, and a stream until its client leaves. */
export class Provider {
  url = '';
  /** In USD. */
  bill = 0;
  /** What the latest call's file or searches cost, in USD. */
  unseenPerCall = 0;
  rejections: string[] = [];
  running = 0;
  /** While this is set, every call gets a 500. */
  isDown = false;
  /** Replies wait for this. */
  gate: Promise<void> | undefined;
  /** The tokens of one reply in twenty. */
  longReply = 20_000;
  /** The real time between a stream's last text and its usage. */
  usageDelayMs = 0;
  readonly #random: () => number;
  readonly #server = http.createServer((request, response) => this.#serve(request, response));

  constructor(seed: number) {
    this.#random = seeded(seed);
  }

  async start(): Promise<this> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
    return this;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  async #serve(request: http.IncomingMessage, response: http.ServerResponse): Promise<void> {
    const body = (await json(request).catch(() => undefined)) as { stream?: boolean } | undefined;
    if (!body) return;
    const dialect = dialectAt(request.url!);
    const objection = dialect.objection(body);
    response.setHeaders(new Map(Object.entries(dialect.headers)));
    if (objection) this.rejections.push(objection);
    if (objection || this.isDown) {
      response.writeHead(objection ? 400 : 500, { 'content-type': 'application/json' });
      response.end(JSON.stringify({ error: { message: objection ?? 'The provider is down.' } }));
      return;
    }

    this.running++;
    await this.gate;
    const counts = this.#countsFor(body, dialect);
    const isStreamed = body.stream || request.url!.includes(':stream');
    const output = await (isStreamed
      ? stream(response, dialect, counts, body, this.usageDelayMs)
      : whole(response, dialect, counts));
    this.bill +=
      (counts.input * dialect.price.input + output * dialect.price.output) / 1e6 + counts.searches * SEARCH.usd;
    this.running--;
  }

  /** Replies would run from 300 to 3,000 tokens, but for the long ones. */
  #countsFor(body: object, dialect: Dialect): Counts {
    const wanted = this.#random() < 0.05 ? this.longReply : Math.round(300 * 10 ** this.#random());
    const output = Math.min(wanted, dialect.cap(body));
    const reasoning = Math.min(Math.round(output * REASONING_SHARE), dialect.reasoningBudget(body));
    const text = JSON.stringify(body);
    const searches = text.includes('"web_search') ? SEARCHES : 0;
    const unseen = (/"(file_id|fileUri)"/.test(text) ? FILE_TOKENS : 0) + searches * SEARCH.tokens;
    this.unseenPerCall = (unseen * dialect.price.input) / 1e6 + searches * SEARCH.usd;
    const input = Math.round((text.split(' word').length - 1) * dialect.tokensPerWord) + 8 + unseen;
    return { input, reasoning, answer: output - reasoning, searches };
  }
}

/** This and `stream` resolve to the output tokens that were produced. */
async function whole(response: http.ServerResponse, dialect: Dialect, counts: Counts): Promise<number> {
  const output = counts.reasoning + counts.answer;
  await sleep((output / dialect.tokensPerSecond) * 1000);
  response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(dialect.whole(counts)));
  return output;
}

async function stream(
  response: http.ServerResponse,
  dialect: Dialect,
  counts: Counts,
  body: object,
  usageDelayMs: number,
): Promise<number> {
  const left = new AbortController();
  response.on('close', () => left.abort());
  const send = (event: { type?: string }): void =>
    void response.write(`${event.type ? `event: ${event.type}\n` : ''}data: ${JSON.stringify(event)}\n\n`);
  const produce = (tokens: number): Promise<void> => sleep((tokens / dialect.tokensPerSecond) * 1000, left.signal);
  const output = counts.reasoning + counts.answer;
  const startedAt = simulatedNow();

  response.writeHead(200, { 'content-type': 'text/event-stream' });
  dialect.opening(counts).forEach(send);
  try {
    await produce(counts.reasoning);
    for (let part = 1, sent = 0; part <= PARTS; part++) {
      const answer = Math.round((counts.answer * part) / PARTS);
      await produce(answer - sent);
      send(dialect.part(words(answer - sent) + (part === PARTS ? LAST_WORD : ''), { ...counts, answer }));
      sent = answer;
    }
  } catch {
    return Math.min(Math.round(((simulatedNow() - startedAt) / 1000) * dialect.tokensPerSecond), output);
  }
  if (usageDelayMs > 0) await pause(usageDelayMs);
  dialect.closing(counts, body).forEach(send);
  response.end();
  return output;
}
