import { randomBytes } from 'node:crypto';
import { dirname } from 'node:path';
import { startNode } from './processes.js';
import { scratchFile } from './stores.js';

export const ADMIN_KEY = randomBytes(32).toString('hex');

/** The tests' own environment must not give the gateway a real provider or database. */
export const CLEAN_ENV = Object.fromEntries(
  Object.keys(process.env)
    .filter((name) => /^(OPENAI|ANTHROPIC|GEMINI|GOOGLE|DATABASE|REDIS|TOKENWEIR)_/.test(name))
    .map((name) => [name, undefined]),
);

/** Runs the built command. With `--liftoff-only`, V8 does not spend seconds optimising PGlite for so short a run. */
export const runGateway = (args, env = {}) =>
  startNode(['--liftoff-only', 'apps/gateway/dist/cli.js', ...args], {
    env: { ...CLEAN_ENV, TOKENWEIR_ADMIN_KEY: ADMIN_KEY, ...env },
  });

/** Serves on a free port until the test ends. `admin` calls its admin API, and gives the status with the JSON's fields. */
export async function startGatewayApp(env, { args = [], data = dirname(scratchFile()) } = {}) {
  const child = runGateway(['serve', '--port', '0', '--data', data, ...args], env);
  const [, url] = await child.printed(/Listening on (\S+)/);
  async function admin(method, path, body = undefined) {
    const response = await fetch(`${url}/admin${path}`, {
      method,
      headers: { authorization: `Bearer ${ADMIN_KEY}`, ...(body && { 'content-type': 'application/json' }) },
      body: body && JSON.stringify(body),
    });
    return { status: response.status, ...(await response.json()) };
  }
  return { ...child, url, data, admin, issue: (terms = {}) => admin('POST', '/keys', { team: 'search', ...terms }) };
}
