// Memory and start-up, each measured in a fresh process without a TypeScript loader.
import { execFileSync } from 'node:child_process';
import { compare, report } from './support/compare.js';

const run = (script: string) => (): number =>
  Number(execFileSync(process.execPath, ['--expose-gc', '--input-type=module', '-e', `${script}; process.exit()`]));

const perKey = (keys: number, setUp: string, use: string): string => `
  ${setUp};
  const heap = () => (gc(), process.memoryUsage().heapUsed);
  const before = heap();
  for (let index = 0; index < ${keys}; index++) { const key = 'tenant-' + index; ${use} }
  process.stdout.write(String((heap() - before) / ${keys}))`;

for (const keys of [30_000, 300_000]) {
  const ours = perKey(
    keys,
    "const limiter = (await import('tokenweir')).createLimiter({ limits: [{ requests: 10, tokens: 1000, per: '1d' }] })",
    'limiter.tryAcquire({ key, inputTokens: 100 }).lease.settle()',
  );
  const theirs = perKey(
    keys,
    "const { RateLimiterMemory } = await import('rate-limiter-flexible'); const [a, b] = [0, 1].map(() => new RateLimiterMemory({ points: 1000, duration: 86400, keyPrefix: '' }))",
    'await a.consume(key, 1); await b.consume(key, 100)',
  );
  const { tokenweir, peer } = await compare({ tokenweir: run(ours), peer: run(theirs) }, 1);
  report(
    `Memory per key, two amounts, ${keys.toLocaleString('en-US')} keys`,
    'B',
    tokenweir,
    'rate-limiter-flexible',
    peer,
  );
}

const FLOOR = 'No limiter, with one tiktoken encoding';

const app = (name: string, limits: string | undefined, figure: string): string => `
  const { default: express } = await import('express');
  const { request } = await import('node:http');
  const { once } = await import('node:events');
  const started = performance.now();
  const { rateLimit } = ${limits ? "await import('tokenweir/express')" : '{}'};
  const imported = performance.now();
  const limit = rateLimit?.({ limits: [${limits}] }) ?? ((req, res, next) => next());
  ${name === FLOOR ? "globalThis.encoding = (await import('tiktoken')).get_encoding('o200k_base');" : ''}
  const ready = performance.now();
  const server = express().use(express.json(), limit, (req, res) => res.json({ usage: { prompt_tokens: 9 } })).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const sent = performance.now();
  const options = { host: '127.0.0.1', port: server.address().port, method: 'POST', headers: { 'content-type': 'application/json' } };
  await once(request(options).end('{"model":"gpt-4.1","messages":[{"role":"user","content":"Hello there, how are you?"}]}'), 'response');
  process.stdout.write(String(${figure}))`;

console.log('\n| An Express app with | Import | Set-up | First request | Resident memory |\n|---|---|---|---|---|');
const apps = {
  'No limiter': undefined,
  [FLOOR]: undefined,
  'A request limit': '{ requests: 60 }',
  'A token limit': '{ tokens: 40000 }',
  'A dollar limit': "{ usd: 5, per: '1h' }",
};
for (const [name, limits] of Object.entries(apps)) {
  const figures = {
    imported: 'imported - started',
    ready: 'ready - imported',
    first: 'performance.now() - sent',
    memory: 'process.memoryUsage().rss / 1e6',
  };
  const runs = [0, 1, 2, 3, 4, 5, 6].map(() =>
    JSON.parse(
      String(
        execFileSync(process.execPath, [
          '--input-type=module',
          '-e',
          `${app(name, limits, `JSON.stringify([${Object.values(figures)}])`)}; process.exit()`,
        ]),
      ),
    ),
  );
  const [imported, ready, first, memory] = [0, 1, 2, 3].map((index) =>
    runs
      .map((each) => each[index])
      .sort((a, b) => a - b)[3]
      .toFixed(0),
  );
  console.log(`| ${name} | ${imported} ms | ${ready} ms | ${first} ms | ${memory} MB |`);
}
