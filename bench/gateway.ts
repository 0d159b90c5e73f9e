// A gateway's CPU time per request, over real sockets. Each gateway has a process of its own, and so has the provider.
// Every answer is checked, and so is what tokenweir charged. `LOAD=whole` runs one load.
import type { Gateway } from './gateway-server.js';
import { chosen, compare, type Measured, type Round, report, show } from './support/compare.js';
import { type ServerProcess, startServer } from './support/server-process.js';
import { GatewayClient, type Load } from './work/gateway-client.js';

const GATEWAYS: Gateway[] = ['pipe', 'Express', 'Fastify', 'Portkey'];
const FRAMEWORKS = ['Express', 'Fastify'] as const;

const loads: Record<string, Load & { title: string }> = {
  whole: { title: 'whole answer', count: 1500 },
  long: { title: 'whole answer to a 20 KB prompt', count: 500, bytes: 20_000 },
  burst: { title: '50 events at once', count: 400, pace: 'burst' },
  steady: { title: '50 events 1 ms apart', count: 64, pace: 'steady' },
};

const provider = await startServer(new URL('gateway-provider.ts', import.meta.url));
const servers = {} as Record<Gateway, ServerProcess>;
for (const gateway of GATEWAYS) {
  servers[gateway] = await startServer(new URL('gateway-server.ts', import.meta.url), [gateway, `${provider.port}`], {
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  });
}
const client = new GatewayClient(provider.port);

const notes: string[] = [];
for (const load of chosen(loads)) {
  const entries = GATEWAYS.map((gateway) => [gateway, client.cpuRound(servers[gateway], load)] as const);
  const rounds = Object.fromEntries(entries) as Record<Gateway, Round>;
  await compare(rounds, 7);
  const cpu = await compare(rounds, 11);
  for (const framework of FRAMEWORKS) {
    report(`Gateway on ${framework}, ${load.title}`, 'µs', cpu[framework], 'Portkey, with no limits', cpu.Portkey);
  }
  const multiples = FRAMEWORKS.map((name) => `${(cpu[name].median / cpu.pipe.median).toFixed(1)}x that on ${name}`);
  notes.push(`A bare pipe, ${load.title}: ${show(cpu.pipe, 'µs')}. tokenweir takes ${multiples.join(' and ')}.`);
}

if (!process.env.LOAD) {
  const firstEvent = (server: ServerProcess) => (): Promise<number> => client.firstEvent(server);
  const { direct, ...through } = await compare(
    {
      direct: firstEvent(provider),
      'a bare pipe': firstEvent(servers.pipe),
      Express: firstEvent(servers.Express),
      Fastify: firstEvent(servers.Fastify),
    },
    201,
  );
  const delays = Object.entries<Measured>(through).map(
    ([name, { median }]) => `${Math.round(median - direct.median)} µs later through ${name}`,
  );
  notes.push(`The first event comes in ${show(direct, 'µs')} directly, and ${delays.join(', ')}.`);
}

for (const name of FRAMEWORKS) await client.assertCharged(servers[name]);
console.log(`\n${notes.join('\n')}\n`);
client.close();
for (const server of [provider, ...Object.values(servers)]) server.stop();
