// The server's CPU time per request, over real sockets. Each way of limiting has a process of its own.
import { once } from 'node:events';
import { connect } from 'node:net';
import type { Variant } from './http-server.js';
import { compare, geometricMean, type Measured, type Round, report, show } from './support/compare.js';
import { chatBody, excerpt, times } from './support/prompts.js';
import { startServer } from './support/server-process.js';

const CONNECTIONS = 16;

function requestOf(contents: string[]): Buffer {
  const body = chatBody(contents);
  const head = `POST /v1/chat/completions HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\ncontent-length: ${Buffer.byteLength(body)}`;
  return Buffer.from(`${head}\r\n\r\n${body}`);
}

const loads = {
  '2 KB prompt': () => times(1500, () => requestOf([excerpt(2000)])),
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
    if (response.toString('latin1', 9, 12) !== '200') throw new Error(`${variant}: ${response}`);
  });
  return { roundOf: (load) => () => server.cpuPerRequest(load(), clients), stop: server.stop };
}

const PEERS = {
  Express: 'express-rate-limit',
  Koa: 'koa-ratelimit',
  Fastify: '@fastify/rate-limit',
  Hono: 'hono-rate-limiter',
};
const notes: string[] = [];

for (const [framework, peerName] of Object.entries(PEERS).filter(
  ([name]) => (process.env.FRAMEWORK ?? name) === name,
)) {
  const variants: Variant[] = ['bare', 'tokenweir', 'monitored', 'assembled', 'tokenweirRequests', 'peerRequests'];
  const servers = new Map(
    await Promise.all(variants.map(async (variant) => [variant, await start(framework, variant)] as const)),
  );
  async function measure<Name extends Variant>(
    load: () => Buffer[],
    ...names: Name[]
  ): Promise<Record<Name | 'bare', Measured>> {
    const rounds = ['bare' as const, ...names].map((name) => [name, servers.get(name)!.roundOf(load)] as const);
    for (const [, round] of [...rounds, ...rounds, ...rounds]) await round();
    return compare(Object.fromEntries(rounds) as Record<Name | 'bare', Round>, 15);
  }
  const added = ({ median, spread }: Measured, bare: Measured): Measured => ({
    median: median - bare.median,
    spread: (spread * median) / (median - bare.median),
  });

  const ratios: number[] = [];
  for (const name of ['2 KB prompt', 'growing chat', '400 KB document'] as const) {
    const { bare, tokenweir, assembled, monitored } = await measure(
      loads[name],
      'tokenweir',
      'assembled',
      ...(name === '2 KB prompt' ? ['monitored' as const] : []),
    );
    ratios.push(
      report(
        `Added to ${framework}, ${name}`,
        'µs',
        added(tokenweir, bare),
        'gpt-tokenizer + rate-limiter-flexible',
        added(assembled, bare),
      ),
    );
    if (monitored)
      notes.push(
        `${framework}, whole 2 KB request: ${show(tokenweir, 'µs')}, and ${show(monitored, 'µs')} with metrics and the dashboard.`,
      );
  }
  notes.push(`${framework}: ${geometricMean(ratios).toFixed(1)}x in geometric mean over the three bodies.`);
  const { tokenweirRequests, peerRequests } = await measure(loads.short, 'tokenweirRequests', 'peerRequests');
  report(`Whole ${framework} request, requests-only limit`, 'µs', tokenweirRequests, peerName, peerRequests);
  for (const { stop } of servers.values()) stop();
}
console.log(`\n${notes.join('\n')}\n`);
process.exit();
