// The server's CPU time per request, over real sockets. Each way of limiting has a process of its own.
import type { Variant } from './http-server.js';
import { addedTo, type Measured, quantile, type Round, report, runInTurn, show } from './support/compare.js';
import { excerpt, times } from './support/prompts.js';
import { startServer } from './support/server-process.js';
import { ASSEMBLED, clientsOf, NEST_PEERS, PEERS, requestOf } from './work/http-client.js';

const WARM_UP_ROUNDS = 6;
const ROUNDS = 13;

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
  const clients = await clientsOf(server.port, variant === 'lowering');
  return { roundOf: (load) => () => server.cpuPerRequest(load(), clients), stop: server.stop };
}

const notes: string[] = [];
for (const [framework, peerName] of Object.entries({ ...PEERS, ...NEST_PEERS })) {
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
