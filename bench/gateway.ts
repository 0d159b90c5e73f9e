// A gateway's CPU time per request, over real sockets. Each gateway has a process of its own, and so has the provider.
// Every answer is checked, and so is what tokenweir charged. `LOAD=whole` runs one load.
import assert from 'node:assert/strict';
import { Agent, request } from 'node:http';
import type { Remaining } from 'tokenweir';
import type { Pace } from './gateway-provider.js';
import type { Gateway } from './gateway-server.js';
import { assertCharged } from './support/charges.js';
import { chosen, compare, type Measured, type Round, report, show } from './support/compare.js';
import { chatBody, excerpt, times } from './support/prompts.js';
import { EVENTS, REPLY } from './support/replies.js';
import { type ServerProcess, startServer } from './support/server-process.js';

const CONNECTIONS = 16;
const GATEWAYS: Gateway[] = ['pipe', 'Express', 'Fastify', 'Portkey'];
const FRAMEWORKS = ['Express', 'Fastify'] as const;
const WHOLE = JSON.stringify(REPLY);
const STREAM = EVENTS.join('');

interface Load {
  readonly title: string;
  /** The requests in one round. */
  readonly count: number;
  /** The prompt's length. Default 2,000. */
  readonly bytes?: number;
  /** The answer is whole if there is none. */
  readonly pace?: Pace;
}

const loads: Record<string, Load> = {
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
const agent = new Agent({ keepAlive: true });
const headers = {
  'content-type': 'application/json',
  authorization: 'Bearer simulated',
  'x-portkey-provider': 'openai',
  'x-portkey-custom-host': `http://127.0.0.1:${provider.port}/v1`,
};
const callsTo = new Map<ServerProcess, number>();

function bodyFor(pace: Pace | undefined, bytes = 2000): string {
  return chatBody([excerpt(bytes)], pace && { stream: true, stream_options: { include_usage: true }, user: pace });
}

/** Makes one call and checks its answer. Gives the microseconds until the first event had come. */
async function call(server: ServerProcess, body: string, expected: string): Promise<number> {
  callsTo.set(server, (callsTo.get(server) ?? 0) + 1);
  const options = {
    host: '127.0.0.1',
    port: server.port,
    method: 'POST',
    path: '/v1/chat/completions',
    headers,
    agent,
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

function cpuRound(server: ServerProcess, { count, pace, bytes }: Load): Round {
  const clients = times(CONNECTIONS, () => (body: string) => call(server, body, pace ? STREAM : WHOLE));
  return () =>
    server.cpuPerRequest(
      times(count, () => bodyFor(pace, bytes)),
      clients,
    );
}

const notes: string[] = [];
for (const load of chosen(loads)) {
  const entries = GATEWAYS.map((gateway) => [gateway, cpuRound(servers[gateway], load)] as const);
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
  const firstEvent = (server: ServerProcess) => (): Promise<number> => call(server, bodyFor('pausing'), STREAM);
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

for (const server of FRAMEWORKS.map((name) => servers[name])) {
  assertCharged(await server.ask<Remaining[]>('meters'), callsTo.get(server) ?? 0);
}
console.log(`\n${notes.join('\n')}\n`);
agent.destroy();
for (const server of [provider, ...Object.values(servers)]) server.stop();
