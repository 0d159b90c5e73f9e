// A gateway's CPU time per request, over real sockets. Each gateway has a process of its own, and so has the provider.
// Every answer is checked, and so is what tokenweir charged. `LOAD=whole` runs one load.
import type { Gateway } from './gateway-server.js';
import { chosenNames, compare, type Measured, type Round, report, show } from './support/compare.js';
import { type ServerProcess, startServer } from './support/server-process.js';
import { CALLS } from './work/calls.js';
import { GatewayClient } from './work/gateway-client.js';
import { ASSEMBLED } from './work/http-client.js';

const GATEWAYS: Gateway[] = ['pipe', 'Express', 'Fastify', 'assembled'];
const FRAMEWORKS = ['Express', 'Fastify'] as const;
const PEER = `@fastify/http-proxy + ${ASSEMBLED}`;

const provider = await startServer(new URL('gateway-provider.ts', import.meta.url));
const servers = {} as Record<Gateway, ServerProcess>;
for (const gateway of GATEWAYS) {
  servers[gateway] = await startServer(new URL('gateway-server.ts', import.meta.url), [gateway, `${provider.port}`], {
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  });
}
const client = new GatewayClient();

const notes: string[] = [];
for (const name of chosenNames(['whole', 'conversation', 'burst', 'steady', 'long'] as const)) {
  const { title, count } = CALLS[name];
  const entries = GATEWAYS.map((gateway) => [gateway, client.cpuRound(servers[gateway], name, count * 4)] as const);
  const rounds = Object.fromEntries(entries) as Record<Gateway, Round>;
  await compare(rounds, name === 'whole' ? 14 : 2);
  const cpu = await compare(rounds, 9);
  for (const framework of FRAMEWORKS) {
    report(`The proxy on ${framework}, ${title}`, 'µs', cpu[framework], PEER, cpu.assembled);
  }
  notes.push(`A bare pipe, ${title}: ${show(cpu.pipe, 'µs')}.`);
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
