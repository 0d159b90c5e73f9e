import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { startBillingProvider } from '../support/billing-provider.js';
import { runGateway, startGatewayApp } from '../support/gateway-app.js';
import { configFile, SECRET } from '../support/gateway-config.js';

/** Gives the status. */
function ask({ url }, apiKey) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });
  const request = { model: 'gpt-4.1', max_tokens: 100, messages: [{ role: 'user', content: 'Hello from tenant-1' }] };
  return client.chat.completions.create(request).then(
    () => 200,
    ({ status }) => status,
  );
}

describe('the gateway, as its operator meets it', () => {
  test("a target's budget raises an alert, and is still spent after a restart on the embedded database", async () => {
    const provider = await startBillingProvider({ usage: [100_000, 100] });
    const limits = [{ name: 'account', usd: 0.2, per: 'month' }];
    const targets = [{ name: 'openai', baseURL: `${provider.url}/v1`, apiKey: SECRET, limits }];
    const args = ['--config', configFile(JSON.stringify({ targets }))];

    const first = await startGatewayApp({}, { args });
    const { key } = await first.issue();
    const before = { paid: await ask(first, key), spent: await ask(first, key) };
    await first.kill('SIGTERM');
    const second = await startGatewayApp({}, { args, data: first.data });

    expect({ ...before, restarted: await ask(second, key) }).toEqual({ paid: 200, spent: 402, restarted: 402 });
    expect(first.output()).toMatch(/"code":"threshold".*account.*100%/);
  });

  test('a LOG_LEVEL that is not known stops the start, with the levels to choose from', async () => {
    const gateway = runGateway(['serve'], { OPENAI_API_KEY: SECRET, LOG_LEVEL: 'warning' });

    expect(await gateway.exitCode()).toBe(1);
    expect(gateway.output()).toBe(
      'LOG_LEVEL must be one of trace, debug, info, warn, error, fatal, silent, but is "warning".\n',
    );
  });
});
