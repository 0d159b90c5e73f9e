import { createRequire } from 'node:module';
import { join } from 'node:path';
import { build } from 'esbuild';
import OpenAI from 'openai';
import { onTestFinished } from 'vitest';
import { startBillingProvider } from './billing-provider.js';
import { chargesIn } from './instrument.js';
import { collect } from './limiter.js';
import { root } from './processes.js';
import { send, until } from './serve.js';

/** The module is compiled into the app, so that it finds the app's version of Nest. The rest of the package stays put. */
const inlineModule = (extension) => ({
  name: 'tokenweir/nestjs',
  setup({ onResolve }) {
    onResolve({ filter: /^tokenweir(\/|$)/ }, ({ path }) => ({
      path: join(root, 'dist', `${path.split('/')[1] ?? 'index'}.${extension}`),
      external: path !== 'tokenweir/nestjs',
    }));
    onResolve({ filter: /^\.\// }, ({ path, kind, resolveDir }) =>
      kind === 'entry-point' ? undefined : { path: join(resolveDir, path), external: true },
    );
  },
});

async function compile(folder, format, extension) {
  const outfile = join(root, folder, `.cache/nest/app.${extension}`);
  await build({
    entryPoints: [join(root, 'test/fixtures/nest-module-app.ts')],
    outfile,
    format,
    bundle: true,
    platform: 'node',
    packages: 'external',
    tsconfigRaw: { compilerOptions: { experimentalDecorators: true } },
    plugins: [inlineModule(extension)],
  });
  return createRequire(import.meta.url)(outfile);
}

/** What the test app exports, on each version of Nest and in that version's own module format. */
export const nests = {
  11: await compile('test/nest-11', 'cjs', 'cjs'),
  12: await compile('.', 'esm', 'js'),
};

/** Runs the test app until the test ends. Each user's key is their id. */
export async function startNest(nest, platform, options, { hasOwnParts = false, fetchFor = undefined } = {}) {
  const provider = await startBillingProvider();
  const fetch = fetchFor?.(provider);
  const openai = new OpenAI({ baseURL: `${provider.url}/v1`, apiKey: 'unused', maxRetries: 0, fetch });
  const world = { openai, handled: 0 };
  const logged = [];
  const log = (message) => logged.push(String(message));
  const tokenweir = nest.TokenweirModule.forRoot({ key: (req) => req.user.id, ...options });
  const app = await nest.NestFactory.create(
    nest.appModule(tokenweir, world, hasOwnParts),
    nest.platforms[platform]({ level: 'warn', stream: { write: log } }),
    { logger: { log() {}, warn: log, error: log }, abortOnError: false, forceCloseConnections: true },
  );
  onTestFinished(() => app.close());
  const { limiter } = app.get(nest.ChatService);
  limiter.on('warning', ({ code }) => log(code));
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  const start = (path, user = 'tenant-1', body = undefined) =>
    send(url + path, body, { method: body ? 'POST' : 'GET', headers: user ? { user } : {} });
  const idle = () => until(() => limiter.stats().active === 0);
  return {
    app,
    url,
    world,
    limiter,
    provider,
    /** What tokenweir, Nest and Fastify have warned of. */
    logged,
    start,
    idle,
    get: (path, user = undefined) => start(path, user).whole(),
    /** Has a route of `/ask` call the model. */
    ask(route, user = 'tenant-1') {
      const isSse = ['events', 'prepared', 'twice'].includes(route);
      return (isSse ? start(`/ask/${route}/${user}`, user) : start(`/ask/${route}`, user, { question: user })).whole();
    },
    /** Gives a function that resolves to what each key has been charged from now on. */
    followCharges() {
      const events = collect(limiter, 'settle');
      return async () => (await idle()) && chargesIn(events);
    },
  };
}
