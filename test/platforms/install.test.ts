import { existsSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { run, setUpPacking } from '../support/packing.js';
import { root, startNode } from '../support/processes.js';
import { send } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

const { scratch, sources } = setUpPacking();

async function install(source, ...packages) {
  const app = mkdtempSync(join(scratch, 'app-'));
  writeFileSync(join(app, 'package.json'), '{ "type": "module" }');
  await run(app, 'npm', 'install', '--prefer-offline', sources[source], '@types/node@20', ...packages);
  return app;
}

async function compile(app, file, code, ...more) {
  writeFileSync(join(app, file), code);
  const flags = [
    '--strict',
    '--module',
    file.endsWith('.cts') ? 'node16' : 'nodenext',
    '--target',
    'es2022',
    '--types',
    'node',
  ];
  await run(app, join(root, 'node_modules/.bin/tsc'), ...flags, ...more, file).catch(({ stdout }) =>
    expect.fail(stdout),
  );
}

test.each(['tarball', 'git'])(
  "installed from a %s with only Express, the README's first example type-checks and runs",
  { timeout: 240_000 },
  async (source) => {
    const app = await install(source, 'express', '@types/express');
    const [, example] = readFileSync(join(root, 'README.md'), 'utf8').match(/```ts\n(.*?)```/s);
    const listen = `
      app.post('/v1/chat', (req, res) => void res.json({ aborted: req.tokenweir.signal.aborted }));
      const server = app.listen(0, '127.0.0.1', () => console.log(JSON.stringify(server.address())));`;
    await compile(app, 'app.ts', example + listen);
    const [, port] = await startNode(['app.js'], { cwd: app }).printed(/"port":(\d+)/);
    const { headers, json } = await send(`http://127.0.0.1:${port}/v1/chat`, chatRequest()).whole();
    expect([headers['x-ratelimit-limit-tokens'], json()]).toEqual(['40000', { aborted: false }]);
    const ofTheGateway = [
      'tokenweir-gateway',
      'tokenweir/apps',
      'commander',
      'pino',
      'pg',
      '@electric-sql',
      'yaml',
      'zod',
    ];
    const unwanted = ['koa', 'fastify', '@nestjs', 'rxjs', ...ofTheGateway];
    expect(unwanted.filter((name) => existsSync(join(app, 'node_modules', name)))).toEqual([]);
  },
);

test.each([
  ['koa', '@types/koa'],
  ['fastify', 'fastify'],
])('CommonJS with only %s gets one copy of core', { timeout: 240_000 }, async (framework, types) => {
  const app = await install('tarball', framework, types);
  const code = `
    import { createLimiter } from 'tokenweir';
    import { rateLimit } from 'tokenweir/${framework}';
    const limiter = createLimiter({ limits: [{ tokens: 100 }] });
    console.log(rateLimit({ limiter }).limiter === limiter, limiter.tryAcquire().ok);`;
  await compile(app, 'app.cts', code);
  expect(await run(app, process.execPath, 'app.cjs')).toBe('true true\n');
});

test('a NestJS controller with a guard and a decorator, calling through the AI SDK', { timeout: 240_000 }, async () => {
  const nest = ['@nestjs/common@11', '@nestjs/core@11', '@nestjs/platform-express@11', 'reflect-metadata', 'rxjs'];
  const app = await install('tarball', ...nest, '@types/express', 'ai@5', '@ai-sdk/openai@2', 'zod');
  const provider = await startProvider(({ body }) => [200, { ...chatReply(20, 30), model: body.model }]);
  const source = readFileSync(join(root, 'test/fixtures/nest-app.ts'), 'utf8');
  await compile(app, 'app.ts', source, '--experimentalDecorators', '--skipLibCheck');
  const server = startNode(['app.js'], { cwd: app, env: { BASE_URL: `${provider.url}/v1` } });
  const [, url] = await server.printed(/Listening on (\S+)/);
  const post = async (path) => {
    const { status, headers } = await send(url + path, { question: 'Why?' }).whole();
    return `${status} ${headers['retry-after'] > 0}`;
  };
  const answers = [];
  for (const path of ['/guarded', '/decorated', '/decorated', '/guarded', '/guarded']) answers.push(await post(path));
  expect(answers).toEqual(['201 false', '201 false', '429 true', '201 false', '429 true']);
  await server.printed(/(settled 50\n){3}/);
  expect(server.output()).not.toMatch(/error/i);
});

test.each([
  ['11.1.0', 'app.cts', 'app.cjs'],
  ['11', 'app.ts', 'app.js'],
  ['12', 'app.cts', 'app.cjs'],
])('the NestJS module on Nest %s, in %s, needs no Express', { timeout: 240_000 }, async (version, file, built) => {
  const nest = ['common', 'core', 'platform-fastify'].map((name) => `@nestjs/${name}@${version}`);
  const app = await install('tarball', ...nest, 'reflect-metadata', 'rxjs');
  const source = readFileSync(join(root, 'test/fixtures/nest-module-main.ts'), 'utf8');
  const flags = ['--module', 'nodenext', '--experimentalDecorators', '--emitDecoratorMetadata', '--skipLibCheck'];
  await compile(app, file, source, ...flags);
  const server = startNode([built], { cwd: app });
  const [, url] = await server.printed(/Listening on (\S+)/);
  const get = (path) => send(url + path, undefined, { method: 'GET', headers: { user: 'ann' } }).whole();
  const statuses = [(await get('/ask')).status, (await get('/ask')).status];
  expect({ statuses, left: (await get('/left')).json() }).toEqual({ statuses: [200, 429], left: [39_950, 0] });
  expect(server.output()).not.toMatch(/error|warn/i);
  expect(existsSync(join(app, 'node_modules/express'))).toBe(false);
});
