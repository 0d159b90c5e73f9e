import { execSync } from 'node:child_process';
import { expect, onTestFinished, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { startGatewayApp } from '../support/gateway-app.js';
import { hasPostgres } from '../support/postgres.js';
import { newDatabase } from '../support/postgres-databases.js';
import { startExample } from '../support/processes.js';
import { until } from '../support/serve.js';
import { startProvider } from '../support/upstream.js';

/** A gateway with one call open, which the provider answers once `answer` is called. */
async function startWithOpenCall() {
  let answer;
  const reply = new Promise((resolve) => {
    answer = () => resolve([200, chatReply(20, 30)]);
  });
  const provider = await startProvider(() => reply);
  const env = { OPENAI_API_KEY: 'sk-provider', OPENAI_BASE_URL: provider.url, DATABASE_URL: await newDatabase() };
  const gateway = await startGatewayApp(env);
  const headers = { authorization: `Bearer ${(await gateway.issue()).key}`, 'content-type': 'application/json' };
  const request = { method: 'POST', headers, body: JSON.stringify(chatRequest()) };
  const status = fetch(`${gateway.url}/v1/chat/completions`, request).then(
    (response) => response.status,
    () => 'cut',
  );
  await until(() => provider.calls.length === 1);
  return { gateway, env, answer, status };
}

test.runIf(hasPostgres).each(['SIGTERM', 'SIGINT'])('on %s, an open call ends and is charged', async (signal) => {
  const { gateway, env, answer, status } = await startWithOpenCall();
  gateway.child.kill(signal);
  await gateway.printed(/Draining/);
  // npm passes on a signal that the terminal has sent too.
  gateway.child.kill(signal);
  answer();
  expect(await status).toBe(200);
  // It does not wait for the client to close its idle connection.
  await expect.poll(() => gateway.child.exitCode, { timeout: 15_000 }).toBe(0);
  const { rows } = await (await startGatewayApp(env)).admin('GET', '/spend');
  expect(rows).toMatchObject([{ calls: 1, inputTokens: 20, outputTokens: 30 }]);
});

test.runIf(hasPostgres)('a later Ctrl+C does not wait for an open call', async () => {
  const { gateway, status } = await startWithOpenCall();
  const presses = setInterval(() => gateway.child.kill('SIGINT'), 100);
  onTestFinished(() => clearInterval(presses));
  await gateway.exitCode();
  expect({ status: await status, signal: gateway.child.signalCode }).toEqual({ status: 'cut', signal: 'SIGINT' });
});

test('`npm run gateway` prints a curl line and commands that work, and uses nothing real', async () => {
  const real = await startProvider();
  const demo = startExample('try-gateway', { ANTHROPIC_API_KEY: 'sk-real', ANTHROPIC_BASE_URL: real.url });
  // It has to stop its own child.
  onTestFinished(() => demo.kill('SIGTERM'));
  const [, curl, commands] = await demo.printed(/(curl .*)\n\n.*\n((?:.+\n)+)\nPress Ctrl/);
  const shell = (script) => execSync(script, { encoding: 'utf8', stdio: 'pipe' });
  expect(shell(curl)).toMatch(/^HTTP\/1.1 200 .*x-tokenweir-cost-usd: 0\.0.*weir/s);
  expect(shell(commands)).toMatch(/\ndemo +1 /);
  expect(demo.output()).not.toContain(real.url);
  await demo.kill('SIGINT');
  expect(await demo.exitCode()).toBe(0);
});
