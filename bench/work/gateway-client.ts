/** Calls gateways that front the simulated provider, and checks every answer. */

import assert from 'node:assert/strict';
import { Agent, type OutgoingHttpHeaders, request } from 'node:http';
import type { Remaining } from 'tokenweir';
import type { Pace } from '../gateway-provider.js';
import { assertCharged } from '../support/charges.js';
import type { Round } from '../support/compare.js';
import { chatBody, excerpt, times } from '../support/prompts.js';
import { EVENTS, REPLY } from '../support/replies.js';
import type { ServerProcess } from '../support/server-process.js';

const CONNECTIONS = 16;
const WHOLE = JSON.stringify(REPLY);
const STREAM = EVENTS.join('');

export interface Load {
  /** The requests in one round. */
  readonly count: number;
  /** The prompt's length. Default 2,000. */
  readonly bytes?: number;
  /** The answer is whole if there is none. */
  readonly pace?: Pace;
}

function bodyFor(pace: Pace | undefined, bytes = 2000): string {
  return chatBody([excerpt(bytes)], pace && { stream: true, stream_options: { include_usage: true }, user: pace });
}

export class GatewayClient {
  readonly #agent = new Agent({ keepAlive: true });
  readonly #callsTo = new Map<ServerProcess, number>();
  readonly #headers: OutgoingHttpHeaders;

  constructor(providerPort: number) {
    this.#headers = {
      'content-type': 'application/json',
      authorization: 'Bearer simulated',
      'x-portkey-provider': 'openai',
      'x-portkey-custom-host': `http://127.0.0.1:${providerPort}/v1`,
    };
  }

  cpuRound(server: ServerProcess, { count, pace, bytes }: Load): Round {
    const clients = times(CONNECTIONS, () => (body: string) => this.#call(server, body, pace ? STREAM : WHOLE));
    const bodies = (): string[] => times(count, () => bodyFor(pace, bytes));
    return () => server.cpuPerRequest(bodies(), clients);
  }

  /** The microseconds until the first event of a stream has come. */
  firstEvent(server: ServerProcess): Promise<number> {
    return this.#call(server, bodyFor('pausing'), STREAM);
  }

  /** Throws unless tokenweir's gateway has charged every call that it was sent. */
  async assertCharged(server: ServerProcess): Promise<void> {
    assertCharged(await server.ask<Remaining[]>('meters'), this.#callsTo.get(server) ?? 0);
  }

  close(): void {
    this.#agent.destroy();
  }

  /** Makes one call and checks its answer. Gives the microseconds until the first event had come. */
  async #call(server: ServerProcess, body: string, expected: string): Promise<number> {
    this.#callsTo.set(server, (this.#callsTo.get(server) ?? 0) + 1);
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
