/** Calls gateways that front the simulated provider, and checks every answer. */

import assert from 'node:assert/strict';
import { Agent, request } from 'node:http';
import type { Remaining } from 'tokenweir';
import { assertCharged } from '../support/charges.js';
import type { Round } from '../support/compare.js';
import { times } from '../support/prompts.js';
import { EVENTS } from '../support/replies.js';
import type { ServerProcess } from '../support/server-process.js';
import { answerTo, bodiesOf, CALLS, type CallName } from './calls.js';

const CONNECTIONS = 16;

export class GatewayClient {
  readonly #agent = new Agent({ keepAlive: true });
  readonly #callsTo = new Map<ServerProcess, number>();
  readonly #headers: Record<string, string>;

  constructor(key = 'simulated') {
    this.#headers = { 'content-type': 'application/json', authorization: `Bearer ${key}` };
  }

  callsTo(server: ServerProcess): number {
    return this.#callsTo.get(server) ?? 0;
  }

  /** Gives a function that makes one call. */
  caller(server: ServerProcess, name: CallName): () => Promise<unknown> {
    const [nextBody, expected] = [bodiesOf(name), answerTo(name)];
    return () => this.#call(server, nextBody(), expected);
  }

  cpuRound(server: ServerProcess, name: CallName, count: number = CALLS[name].count): Round {
    const [nextBody, expected] = [bodiesOf(name), answerTo(name)];
    const clients = times(CONNECTIONS, () => (body: string) => this.#call(server, body, expected));
    return () => server.cpuPerRequest(times(count, nextBody), clients);
  }

  /** The microseconds until the first event of a stream has come. */
  firstEvent(server: ServerProcess): Promise<number> {
    return this.#call(server, bodiesOf('pausing')(), answerTo('pausing'));
  }

  /** Throws unless tokenweir's gateway has charged every call that it was sent. */
  async assertCharged(server: ServerProcess): Promise<void> {
    assertCharged(await server.ask<Remaining[]>('meters'), this.callsTo(server));
  }

  close(): void {
    this.#agent.destroy();
  }

  /** Makes one call and checks its answer. Gives the microseconds until the first event had come. */
  async #call(server: ServerProcess, body: string, expected: string): Promise<number> {
    this.#callsTo.set(server, this.callsTo(server) + 1);
    const options = {
      host: '127.0.0.1',
      port: server.port,
      method: 'POST',
      path: '/v1/chat/completions',
      headers: this.#headers,
      agent: this.#agent,
    };
    const start = performance.now();
    let firstEventAt: number | undefined;
    let text = '';
    const status = await new Promise((resolve, reject) => {
      const sent = request(options, (answer) => {
        answer.setEncoding('utf8').on('data', (chunk: string) => {
          text += chunk;
          if (text.length >= EVENTS[0]!.length) firstEventAt ??= performance.now();
        });
        answer.on('error', reject).on('end', () => resolve(answer.statusCode));
      });
      sent.on('error', reject).end(body);
    });
    assert.equal(status, 200, text);
    assert.equal(text, expected);
    return (firstEventAt! - start) * 1000;
  }
}
