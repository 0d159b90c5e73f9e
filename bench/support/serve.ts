/** The child's side of `server-process.ts`. */

import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { cpuTime } from './compare.js';

/** Listens on loopback until the parent leaves, and answers its questions. */
export async function serve(server: Server, answers: Record<string, () => unknown> = {}): Promise<void> {
  // A connection stays idle while the other variants are measured.
  server.keepAliveTimeout = server.headersTimeout = server.requestTimeout = 0;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  process.on('message', async (question: string) =>
    process.send?.(question === 'cpu' ? cpuTime() : await answers[question]!()),
  );
  process.on('disconnect', () => process.exit());
  process.send?.((server.address() as AddressInfo).port);
}
