import { spawnSync } from 'node:child_process';
import {
  chmodSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { freePort } from '../../bench/support/redis-server.js';
import { chatReply, chatRequest } from '../support/chat.js';
import { ADMIN_KEY, CLEAN_ENV } from '../support/gateway-app.js';
import { run, setUpPacking } from '../support/packing.js';
import { start } from '../support/processes.js';
import { send } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';
import { buildImage } from './dockerfile.js';

const { scratch, checkout } = setUpPacking();

/** All that an operator has to set. */
async function variables() {
  const provider = await startProvider(() => [200, chatReply(20, 30)]);
  return { ...CLEAN_ENV, TOKENWEIR_ADMIN_KEY: ADMIN_KEY, OPENAI_API_KEY: 'sk-provider', OPENAI_BASE_URL: provider.url };
}

const urlOf = async (gateway) => (await gateway.printed(/Listening on (\S+)/))[1];

function issueKey(program, url, options) {
  const args = ['keys', 'create', '--url', url, '--team', 'search', '--usd', '50', '--json'];
  const { stdout, stderr, status } = spawnSync(program, args, { ...options, encoding: 'utf8' });
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout).key;
}

async function ask(url, key) {
  const headers = { authorization: `Bearer ${key}` };
  return (await send(`${url}/v1/chat/completions`, chatRequest(), { headers }).whole()).status;
}

// Its steps change the owner of a folder, and its program runs as another user.
test.runIf(process.getuid() === 0)(
  "the Dockerfile's steps give a gateway that keeps its keys in the volume",
  async () => {
    chmodSync(scratch, 0o755);
    writeFileSync(join(checkout, '.env'), 'OPENAI_API_KEY=sk-secret');
    const image = await buildImage(checkout, 'apps/gateway/Dockerfile', join(scratch, 'stages'));
    expect(existsSync(join(scratch, 'stages/build/source/.env'))).toBe(false);
    rmSync(join(scratch, 'stages/build'), { recursive: true });
    expect(image.env).toMatchObject({ TOKENWEIR_HOST: '0.0.0.0', PORT: image.port });

    const env = { ...(await variables()), ...image.env, PORT: String(await freePort()) };
    const options = { cwd: image.cwd, env, ...image.user };
    const [program, ...args] = image.command;
    const isHealthy = () => spawnSync(image.healthCheck[0], image.healthCheck.slice(1), options).status === 0;
    expect(isHealthy()).toBe(false);
    const first = start(program, args, options);
    const url = await urlOf(first);
    expect(isHealthy()).toBe(true);
    const key = issueKey(program, url, options);
    await first.kill('SIGTERM');
    expect(await first.exitCode()).toBe(0);

    const owners = new Set(readdirSync(image.volume).map((name) => statSync(join(image.volume, name)).uid));
    expect([...owners]).toEqual([1000]);
    expect(await ask(await urlOf(start(program, args, options)), key)).toBe(200);
  },
);

test('packed in a fresh clone and installed in an empty folder, it serves a call with an issued key', async () => {
  await run(checkout, 'npm', 'run', 'pack:gateway');
  const tarballs = readdirSync(checkout).filter((name) => name.endsWith('.tgz'));
  expect(tarballs).toEqual([expect.stringMatching(/^tokenweir-gateway-/)]);
  const cwd = mkdtempSync(join(scratch, 'app-'));
  await run(cwd, 'npm', 'install', '--prefix', cwd, '--prefer-offline', join(checkout, tarballs[0]));

  const program = join(cwd, 'node_modules/.bin/tokenweir-gateway');
  const env = await variables();
  const url = await urlOf(start(program, ['serve'], { cwd, env }));
  const key = issueKey(program, url, { cwd, env: { ...process.env, ...env } });
  const page = await fetch(`${url}/dashboard`, { headers: { authorization: `Basic ${btoa(`admin:${ADMIN_KEY}`)}` } });
  expect({ issued: await ask(url, key), other: await ask(url, 'twk_other'), dashboard: page.status }).toEqual({
    issued: 200,
    other: 401,
    dashboard: 200,
  });

  const licences = readFileSync(join(cwd, 'node_modules/tokenweir-gateway/dist/LICENSES.txt'), 'utf8');
  for (const name of ['tokenweir', 'tiktoken', '@pydantic/genai-prices', 'preact'])
    expect(licences).toMatch(new RegExp(`^${name} \\S+ \\(MIT\\)\n\n.*MIT License`, 'm'));
});
