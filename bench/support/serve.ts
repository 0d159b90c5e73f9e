/** The child's side of `server-process.ts`. */

import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { cpuTime } from './compare.js';

type Answers = Record<string, (count: number) => unknown>;

/** Answers the parent's questions until it leaves. */
export function answer(answers: Answers, port = 0): void {
  const all: Answers = { cpu: cpuTime, ...answers };
  process.on('message', async ([question, count]: [string, number]) => process.send?.(await all[question]!(count)));
  process.on('disconnect', () => process.exit());
  process.send?.(port);
}

/** Listens on loopback too. */
export async function serve(server: Server, answers: Answers = {}): Promise<void> {
  // A connection stays idle while the other variants are measured.
  server.keepAliveTimeout = server.headersTimeout = server.requestTimeout = 0;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  answer(answers, (server.address() as AddressInfo).port);
}
