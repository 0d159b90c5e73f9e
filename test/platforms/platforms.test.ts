import { randomUUID } from 'node:crypto';
import { cpSync, mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { freePort } from '../../bench/support/redis-server.js';
import { chatReply, chatRequest } from '../support/chat.js';
import { run, setUpPacking } from '../support/packing.js';
import { sharedUrl } from '../support/postgres.js';
import { root, start } from '../support/processes.js';
import { shared, sharedClients } from '../support/redis.js';
import { send, until } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

const TOOLS = [
  'esbuild',
  'webpack@5',
  'webpack-cli',
  '@vercel/ncc',
  'jest@30',
  'pnpm@10',
  'bun@1',
  'deno@2',
  'workerd',
];
const NEXT = ['next@16', 'react', 'react-dom', 'typescript@5', '@types/react', '@types/node@20', 'ioredis'];

const EXPECTED = {
  statuses: [200, 200, 200, 200, 200, 429],
  tokens: expect.any(Array),
  usd: expect.arrayContaining([0.00208, 0.0306]),
  warnings: expect.not.arrayContaining(['store_unavailable']),
  hasCharts: true,
};

const { scratch, sources } = setUpPacking();
const env = {
  REDIS_URL: `redis://127.0.0.1:${shared.port}`,
  POSTGRES_URL: sharedUrl,
  CLIENTS_FROM: join(root, 'package.json'),
  NEXT_TELEMETRY_DISABLED: '1',
  DENO_NO_UPDATE_CHECK: '1',
  DO_NOT_TRACK: '1',
};

function newApp() {
  const app = mkdtempSync(join(scratch, 'app-'));
  cpSync(join(import.meta.dirname, 'app'), app, { recursive: true });
  writeFileSync(join(app, 'package.json'), '{ "type": "module" }');
  return app;
}

/** The output of a program that must succeed. */
async function outputOf(cwd, command, ...args) {
  const program = start(command, args, { cwd, env });
  expect(await program.exitCode(), program.output()).toBe(0);
  return program.output();
}

const probed = async (...command) => JSON.parse((await outputOf(...command)).match(/^\{.*\}$/m)[0]);

describe.each(['tarball', 'git'])('installed from a %s', (source) => {
  let app;
  /** What plain Node makes of the probe. */
  let inNode;
  const bin = (name) => join(app, 'node_modules/.bin', name);

  beforeAll(async () => {
    app = newApp();
    await run(app, 'npm', 'install', '--prefer-offline', sources[source], 'hono@4', ...TOOLS, ...NEXT);
  });

  test('Node runs it', async () => {
    inNode = await probed(app, process.execPath, 'main.js');
    expect(inNode).toEqual(EXPECTED);
    expect(inNode.tokens.slice(0, 4)).toEqual([24, 24, 262, 24]);
  });

  const esbuild = (format, file) => [
    'main.js',
    '--bundle',
    '--platform=node',
    `--format=${format}`,
    `--outfile=${file}`,
  ];
  test.each([
    ['esbuild', 'esm/main.mjs', esbuild('esm', 'esm/main.mjs')],
    ['esbuild', 'cjs/main.cjs', esbuild('cjs', 'cjs/main.cjs')],
    [
      'webpack',
      'webpack/main.cjs',
      ['./main.js', '--mode=production', '--target=node', '-o', 'webpack', '--output-filename=main.cjs'],
    ],
    ['ncc', 'ncc/index.js', ['build', 'main.js', '-o', 'ncc']],
  ])('%s makes %s, which runs by itself', async (tool, file, args) => {
    await outputOf(app, bin(tool), ...args);
    const alone = mkdtempSync(join(scratch, 'bundle-'));
    const name = `main.${file.split('.').at(-1)}`;
    cpSync(join(app, file), join(alone, name));
    expect(await probed(alone, process.execPath, name)).toEqual(inNode);
  });

  test('Jest runs it as CommonJS', async () => {
    await outputOf(app, bin('esbuild'), 'probe.js', '--format=cjs', '--outfile=jest/probe.cjs');
    const code = `test('probe', async () => expect(await require('./probe.cjs').probe()).toEqual(${JSON.stringify(inNode)}));`;
    writeFileSync(join(app, 'jest/probe.test.cjs'), code);
    expect(await outputOf(app, bin('jest'))).toContain('1 passed');
  });

  test('pnpm installs it', async () => {
    const other = newApp();
    // pnpm builds a package from git only if it is told to trust it.
    await outputOf(other, bin('pnpm'), 'add', '--dangerously-allow-all-builds', sources[source], 'hono@4');
    expect(await probed(other, process.execPath, 'main.js')).toEqual(inNode);
  });

  test.each([
    ['bun', []],
    ['deno', ['run', '--allow-all']],
  ])('%s runs it, and serves a stream', async (runtime, args) => {
    expect(await probed(app, bin(runtime), ...args, 'main.js')).toEqual(inNode);
    const server = start(bin(runtime), [...args, 'server.js'], { cwd: app, env });
    const [, port] = await server.printed(/port (\d+)\./);
    const post = () => send(`http://127.0.0.1:${port}/v1/chat/completions`, chatRequest()).whole();
    expect([(await post()).status, (await post()).status]).toEqual([200, 429]);
    await server.printed(/settled 50/);
  });

  test('the Next.js example builds, and charges its budget in Redis', async () => {
    cpSync(join(root, 'examples/next/app'), join(app, 'app'), { recursive: true });
    await outputOf(app, bin('next'), 'build');
    const provider = await startProvider(() => [200, chatReply(1000, 6000)]);
    const port = await freePort();
    const own = { ...env, PROVIDER_BASE_URL: `${provider.url}/v1`, API_KEYS: 'k', PREFIX: randomUUID() };
    await start(bin('next'), ['start', '-H', '127.0.0.1', '-p', `${port}`], { cwd: app, env: own }).printed(/Ready/);
    const headers = { authorization: 'Bearer k' };
    const post = () =>
      send(`http://127.0.0.1:${port}/v1/chat/completions`, chatRequest('hi', { max_tokens: 30_000 }), {
        headers,
      }).whole();

    const [first, second] = [await post(), await post()];
    expect([first.status, first.headers['x-ratelimit-limit-tokens'], second.status]).toEqual([200, '40000', 200]);
    // The first call cost half of the budget, and the other half buys 6,250 tokens.
    expect(provider.calls[1].body.max_tokens).toBeCloseTo(6250, -2);
    expect(await sharedClients.ioredis().keys(`*${own.PREFIX}*`)).not.toEqual([]);
  });

  test('workerd can limit requests, and cannot count tokens', async () => {
    const flags = ['--bundle', '--platform=node', '--format=esm', '--outfile=workerd/worker.js'];
    await outputOf(app, bin('esbuild'), 'worker.js', ...flags);
    const port = await freePort();
    writeFileSync(
      join(app, 'workerd/config.capnp'),
      `using Workerd = import "/workerd/workerd.capnp";
      const config :Workerd.Config = (
        services = [(name = "main", worker = (
          modules = [(name = "worker", esModule = embed "worker.js")],
          compatibilityDate = "2026-01-01", compatibilityFlags = ["nodejs_compat"]))],
        sockets = [(name = "http", address = "127.0.0.1:${port}", http = (), service = "main")]);`,
    );
    // The package's own launcher would leave the server running when it is killed.
    const binary = (await outputOf(app, process.execPath, '-p', "require('workerd').default")).trim();
    const server = start(binary, ['serve', 'workerd/config.capnp'], { cwd: app });
    const post = (path) =>
      fetch(`http://127.0.0.1:${port}/${path}`, { method: 'POST', body: JSON.stringify(chatRequest()) });
    const first = await until(() => post('requests').catch(() => false)).catch(() => expect.fail(server.output()));
    expect([first.status, (await post('requests')).status]).toEqual([200, 429]);
    expect(await (await post('tokens')).text()).toMatch(/Wasm code generation disallowed/);
  });
});
