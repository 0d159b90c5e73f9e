/** What each row of `npm run bench -- quick` measures. Every contender has a process of its own. */

import { setTimeout as pause } from 'node:timers/promises';
import { redisServer } from '../../scripts/redis-server.js';
import type { Variant } from '../http-server.js';
import type { Round } from '../support/compare.js';
import { PostgresServer } from '../support/postgres-server.js';
import { excerpt, times } from '../support/prompts.js';
import { RedisServer } from '../support/redis-server.js';
import { type ServerProcess, startServer } from '../support/server-process.js';
import { CALLS, type CallName } from '../work/calls.js';
import { WAY_TITLES } from '../work/fetching.js';
import { GatewayClient } from '../work/gateway-client.js';
import { ASSEMBLED, clientsOf, NEST_PEERS, PEERS, requestOf } from '../work/http-client.js';
import type { Build } from './builds.js';
import type { Job } from './worker.js';

export type Side = 'tokenweir' | 'peer' | 'bare';

export interface Contender {
  readonly round: Round;
  stop(): void | Promise<void>;
}

export interface Row {
  readonly title: string;
  readonly peer: string;
  /** Default µs. */
  readonly unit?: string;
  /** Whether the figures are less that of the `bare` side. */
  readonly isAdded?: boolean;
  /** Whether the released commit cannot do this work. */
  readonly isUnreleased?: boolean;
  readonly warmUpRounds: number;
  readonly rounds: number;
  start(side: Side, build: Build): Promise<Contender>;
}

const FLEXIBLE = 'rate-limiter-flexible';

/** On one thread, V8 compiles and collects at the same points in every run, whatever else the machine is doing. */
const startProgram = (file: URL, ...args: (string | number)[]): Promise<ServerProcess> =>
  startServer(file, args.map(String), { execArgv: ['--single-threaded'] });

// The rows share these three, which start on first use and stop with this process.
let redis: Promise<RedisServer> | undefined;
let postgres: Promise<PostgresServer> | undefined;
let provider: Promise<ServerProcess> | undefined;

async function redisPort(): Promise<number> {
  redis ??= new RedisServer(redisServer() ?? 'redis-server').start();
  return (await redis).port;
}

async function postgresUrl(): Promise<string> {
  // The figures are CPU time, so waiting for the disk would only make the run longer.
  postgres ??= new PostgresServer(['fsync=off']).start();
  return (await postgres).url();
}

async function providerPort(build: Build): Promise<number> {
  provider ??= startProgram(build('gateway-provider'));
  return (await provider).port;
}

/** A process that does `count` operations in each round, and times them itself. */
const selfTimed = ({ ask, stop }: ServerProcess, count: number): Contender => ({
  round: () => ask<number>('round', count),
  stop,
});

type Settings = (build: Build) => Promise<(string | number)[]>;

function inWorker(title: string, peer: string, job: Job, count: number, settings: Settings): Row {
  const start: Row['start'] = async (side, build) =>
    selfTimed(await startProgram(build('quick/worker'), job, side, ...(await settings(build))), count);
  return { title, peer, warmUpRounds: 4, rounds: 9, start };
}

function withPrompt(framework: string): Row {
  const variants: Record<Side, Variant> = { tokenweir: 'tokenweir', peer: 'assembled', bare: 'bare' };
  const requests = (): Buffer[] => times(200, () => requestOf([excerpt(2000)]));
  async function start(side: Side, build: Build): Promise<Contender> {
    const server = await startProgram(build('http-server'), framework, variants[side]);
    const clients = await clientsOf(server.port);
    return { round: () => server.cpuPerRequest(requests(), clients), stop: server.stop };
  }
  const title = `Added to ${framework}, 2 KB prompt`;
  return { title, peer: ASSEMBLED, isAdded: true, warmUpRounds: 18, rounds: 9, start };
}

function requestsOnly(framework: string, peer: string): Row {
  const variants: Record<Side, Variant> = { tokenweir: 'tokenweirRequests', peer: 'peerRequests', bare: 'bare' };
  const start: Row['start'] = async (side, build) =>
    selfTimed(await startProgram(build('http-server'), framework, variants[side]), 500);
  return { title: `Added to ${framework}, requests only`, peer, isAdded: true, warmUpRounds: 14, rounds: 27, start };
}

const firstRequest: Row = {
  title: "A process's first request, a second after it starts",
  peer: 'no limiter',
  unit: 'ms',
  warmUpRounds: 0,
  rounds: 3,
  async start(side, build) {
    async function round(): Promise<number> {
      // It keeps V8's own threads, as what they do in the first second is part of the result.
      const args = ['Express', side === 'peer' ? 'bare' : 'budget'];
      const server = await startServer(build('http-server'), args, { execArgv: [] });
      const [clients] = await Promise.all([clientsOf(server.port, false, 1), pause(1000)]);
      const microseconds = await server.cpuPerRequest([requestOf([excerpt(2000)])], clients);
      server.stop();
      return microseconds / 1000;
    }
    return { round, stop: () => {} };
  },
};

function proxy(name: CallName): Row {
  async function start(side: Side, build: Build): Promise<Contender> {
    const port = await providerPort(build);
    const server = await startProgram(build('gateway-server'), side === 'peer' ? 'assembled' : 'Fastify', port);
    const client = new GatewayClient();
    async function stop(): Promise<void> {
      if (side === 'tokenweir') await client.assertCharged(server);
      client.close();
      server.stop();
    }
    return { round: client.cpuRound(server, name), stop };
  }
  const title = `The proxy, ${CALLS[name].title}`;
  return { title, peer: `@fastify/http-proxy + ${ASSEMBLED}`, warmUpRounds: 16, rounds: 7, start };
}

function call([way, title]: [string, string]): Row {
  const settings: Settings = async (build) => [await providerPort(build), way, 'whole'];
  const row = inWorker(title, 'plain `fetch`', 'call', CALLS.whole.count, settings);
  return { ...row, warmUpRounds: 12, isUnreleased: way === 'watching' };
}

export const rows: Row[] = [
  inWorker('`acquire` and `settle`, empty limits', FLEXIBLE, 'acquire', 20_000, async () => ['empty']),
  inWorker('`acquire` and `settle`, half-used limits', FLEXIBLE, 'acquire', 20_000, async () => ['half-used']),
  inWorker('`acquire` and `settle`, monthly budget', FLEXIBLE, 'acquire', 20_000, async () => ['budget']),
  ...Object.keys(PEERS).map(withPrompt),
  ...Object.entries(PEERS).flatMap(([framework, peer]) => (peer ? [requestsOnly(framework, peer)] : [])),
  { ...requestsOnly('NestJS on Express', NEST_PEERS['NestJS on Express']), isUnreleased: true },
  inWorker('Redis, 200 callers', FLEXIBLE, 'redis', 3000, async () => [await redisPort(), 200]),
  inWorker('Redis, 1 caller', FLEXIBLE, 'redis', 800, async () => [await redisPort(), 1]),
  {
    ...inWorker('PostgreSQL, 200 callers', FLEXIBLE, 'postgres', 1000, async () => [await postgresUrl(), 200]),
    isUnreleased: true,
  },
  inWorker('Draining a queue, each of 1,000 waiters', 'p-queue', 'queue', 10_000, async () => [1000]),
  firstRequest,
  proxy('whole'),
  proxy('burst'),
  ...Object.entries(WAY_TITLES).map(call),
];
