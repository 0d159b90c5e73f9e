// `npm run gateway`: runs tokenweir-gateway before the simulated provider, and issues a key. Its data goes when it stops.
import { execFile, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startSimulatedProvider } from './support/simulated-provider.js';

const CLI = fileURLToPath(new URL('../apps/gateway/dist/cli.js', import.meta.url));

const provider = await startSimulatedProvider();
const data = mkdtempSync(join(tmpdir(), 'tokenweir-gateway-'));
// Your own provider keys and databases are left out, so that nothing real is billed or changed.
const env = {
  PORT: process.env.PORT,
  TOKENWEIR_ADMIN_KEY: randomBytes(32).toString('hex'),
  OPENAI_API_KEY: 'simulated',
  OPENAI_BASE_URL: provider.baseURL,
};

async function introduce(url: string): Promise<void> {
  const create = ['keys', 'create', '--url', url, '--team', 'demo', '--usd', '5', '--json'];
  const { key } = JSON.parse((await promisify(execFile)(process.execPath, [CLI, ...create], { env })).stdout);
  const body = { model: 'gpt-4.1-mini', messages: [{ role: 'user', content: 'Hello' }] };
  console.log(`
The team "demo" has a key with $5 a month. Try it:
  curl -i ${url}/v1/chat/completions -H 'authorization: Bearer ${key}' -H 'content-type: application/json' -d '${JSON.stringify(body)}'

Manage the gateway from another terminal:
  export TOKENWEIR_URL=${url} TOKENWEIR_ADMIN_KEY=${env.TOKENWEIR_ADMIN_KEY}
  alias tokenweir-gateway='node "${CLI}"'
  tokenweir-gateway spend

Press Ctrl+C to stop.`);
}

const gateway = spawn(process.execPath, [CLI, 'serve', '--data', data], { env, stdio: ['ignore', 'inherit', 'pipe'] });
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => gateway.kill('SIGTERM'));
process.on('exit', () => gateway.kill('SIGTERM'));
createInterface(gateway.stderr).on('line', (line) => {
  console.error(line);
  const url = /^Listening on (\S+)/.exec(line)?.[1];
  if (url) void introduce(url);
});

const [exitCode] = await once(gateway, 'close');
provider.close();
rmSync(data, { recursive: true, force: true });
process.exitCode = exitCode ?? 1;
