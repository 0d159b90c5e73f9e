// The server's CPU time per request, over real sockets. Each way of limiting has a process of its own.
import { once } from 'node:events';
import { connect } from 'node:net';
import type { Variant } from './http-server.js';
import { type Measured, measured, quantile, type Round, report, runInTurn, show } from './support/compare.js';
import { chatBody, excerpt, times } from './support/prompts.js';
import { startServer } from './support/server-process.js';

const CONNECTIONS = 16;
const WARM_UP_ROUNDS = 6;
const ROUNDS = 13;

function requestOf(contents: string[]): Buffer {
  const body = chatBody(contents);
  const head = `POST /v1/chat/completions HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\ncontent-length: ${Buffer.byteLength(body)}`;
  return Buffer.from(`${head}\r\n\r\n${body}`);
}

const loads = {
  '2 KB prompt': () => times(1500, () => requestOf([excerpt(2000)])),
  '20 KB prompt': () => times(300, () => requestOf([excerpt(20_000)])),
  'growing chat': () =>
    times(15, () => times(20, () => excerpt(1000))).flatMap((turns) =>
      times(20, (turn) => requestOf(turns.slice(0, turn + 1))),
    ),
  '400 KB document': () => times(16, () => requestOf([excerpt(400_000)])),
  short: () => times(3000, () => requestOf(['Hello'])),
};

async function start(
  framework: string,
  variant: Variant,
): Promise<{ roundOf(load: () => Buffer[]): Round; stop(): void }> {
  const server = await startServer(new URL('http-server.ts', import.meta.url), [framework, variant]);
  const sockets = times(CONNECTIONS, () => connect(server.port, '127.0.0.1').setNoDelay());
  const clients = sockets.map((socket) => async (request: Buffer): Promise<void> => {
    socket.write(request);
    const [response] = await once(socket, 'data');
    const head: string = response.toString('latin1', 0, 500);
    const isLowered = head.includes('x-tokenweir-max-output-tokens');
    if (!head.startsWith('HTTP/1.1 200') || isLowered !== (variant === 'lowering'))
      throw new Error(`${variant}: ${head}`);
  });
  return { roundOf: (load) => () => server.cpuPerRequest(load(), clients), stop: server.stop };
}

/** The usual limiter of requests for each framework. Plain fetch handlers have none. */
const PEERS = {
  Express: 'express-rate-limit',
  Koa: 'koa-ratelimit',
  Fastify: '@fastify/rate-limit',
  Hono: 'hono-rate-limiter',
  'a fetch handler': undefined,
};
const ASSEMBLED = 'gpt-tokenizer + rate-limiter-flexible';

/** What a variant adds to the bare framework, round by round. Its spread may be larger than itself. */
function addedTo(bare: readonly number[], figures: readonly number[]): Measured {
  return measured(figures.map((figure, round) => figure - bare[round]!));
}

const notes: string[] = [];
for (const [framework, peerName] of Object.entries(PEERS)) {
  if ((process.env.FRAMEWORK ?? framework) !== framework) continue;
  const servers = new Map<Variant, Awaited<ReturnType<typeof start>>>();
  async function measure<Name extends Variant>(
    load: keyof typeof loads,
    ...names: Name[]
  ): Promise<Record<Name, Measured>> {
    const rounds: Record<string, Round> = {};
    for (const name of ['bare' as const, ...names]) {
      if (!servers.has(name)) servers.set(name, await start(framework, name));
      rounds[name] = servers.get(name)!.roundOf(loads[load]);
    }
    await runInTurn(rounds, WARM_UP_ROUNDS);
    const figures = await runInTurn(rounds, ROUNDS);
    if (load === 'short') notes.push(`A bare request to ${framework}: ${quantile(figures.bare!, 0.5).toFixed(0)} µs.`);
    const added = names.map((name) => [name, addedTo(figures.bare!, figures[name]!)]);
    return Object.fromEntries(added);
  }

  const usual = await measure('2 KB prompt', 'tokenweir', 'assembled', 'monitored', 'lowering');
  report(`Added to ${framework}, 2 KB prompt`, 'µs', usual.tokenweir, ASSEMBLED, usual.assembled);
  report(`Added to ${framework}, with a budget that lowers each cap`, 'µs', usual.lowering, ASSEMBLED, usual.assembled);
  notes.push(`Added to ${framework} with metrics and the dashboard: ${show(usual.monitored, 'µs')}.`);
  for (const load of ['20 KB prompt', 'growing chat', '400 KB document'] as const) {
    const { tokenweir, assembled } = await measure(load, 'tokenweir', 'assembled');
    report(`Added to ${framework}, ${load}`, 'µs', tokenweir, ASSEMBLED, assembled);
  }
  if (peerName) {
    const { tokenweirRequests, peerRequests } = await measure('short', 'tokenweirRequests', 'peerRequests');
    report(`Added to ${framework}, requests-only limit`, 'µs', tokenweirRequests, peerName, peerRequests);
  }
  for (const { stop } of servers.values()) stop();
}
console.log(`\n${notes.join('\n')}\n`);
process.exit();
