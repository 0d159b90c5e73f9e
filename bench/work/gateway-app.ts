/** Runs tokenweir-gateway in front of the simulated provider, with its log in a file. */

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { openSync } from 'node:fs';
import { setTimeout as pause } from 'node:timers/promises';
import { freePort } from '../support/redis-server.js';
import { type ServerProcess, startServer } from '../support/server-process.js';

const ADMIN_KEY = randomBytes(32).toString('hex');
const START_TIMEOUT_MS = 60_000;

export interface GatewayApp extends ServerProcess {
  /** Issues a key with the limits of `ampleLimiter`, and gives its secret. */
  issueKey(): Promise<string>;
  dashboard(query: string): Promise<unknown>;
  usageOf(key: string): Promise<{ calls: number }>;
}

interface Setting {
  readonly folder: string;
  readonly providerPort: number;
  readonly databaseUrl?: string;
  /** Keeps all its threads to one core, with Linux's `taskset`. */
  readonly onOneCore?: boolean;
}

export async function startGatewayApp({ folder, providerPort, databaseUrl, onOneCore }: Setting): Promise<GatewayApp> {
  const env = {
    PATH: process.env.PATH,
    PORT: `${await freePort()}`,
    TOKENWEIR_ADMIN_KEY: ADMIN_KEY,
    OPENAI_API_KEY: 'simulated',
    OPENAI_BASE_URL: `http://127.0.0.1:${providerPort}/v1`,
    DATABASE_URL: databaseUrl,
  };
  const log = openSync(`${folder}/log`, 'a');
  const server = await startServer(new URL('../gateway-app-server.ts', import.meta.url), ['serve', '--data', folder], {
    env,
    stdio: ['ignore', log, log, 'ipc'],
    ...(onOneCore && { execPath: 'taskset', execArgv: ['-c', '0', process.execPath, ...process.execArgv] }),
  });
  const url = `http://127.0.0.1:${server.port}`;
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!(await fetch(`${url}/health`).catch(() => false))) {
    assert.ok(Date.now() < deadline, `The gateway has not started. See ${folder}/log.`);
    await pause(100);
  }

  async function call<Answer>(path: string, authorization: string, body?: object): Promise<Answer> {
    const headers = { authorization, 'content-type': 'application/json' };
    const response = await fetch(url + path, { method: body ? 'POST' : 'GET', headers, body: JSON.stringify(body) });
    assert.ok(response.ok, `${path} gave ${response.status}.`);
    return (await response.json()) as Answer;
  }
  const terms = { team: 'search', tokens: 1e9, usd: 1e5 };
  return {
    ...server,
    issueKey: async () => (await call<{ key: string }>('/admin/keys', `Bearer ${ADMIN_KEY}`, terms)).key,
    dashboard: (query) => call(`/dashboard?${query}`, `Basic ${btoa(`admin:${ADMIN_KEY}`)}`),
    usageOf: (key) => call('/v1/usage', `Bearer ${key}`),
  };
}
