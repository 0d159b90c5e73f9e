import { networkInterfaces } from 'node:os';
import { describe, expect, test } from 'vitest';
import { loadConfig } from '../../apps/gateway/src/config/index.js';
import { StartError } from '../../apps/gateway/src/errors.js';

const KEY = 'sk-0123456789abcdefghij';

const load = (env, address = {}) => loadConfig({ host: '127.0.0.1', port: 8080, ...address }, env);
const targetsOf = async (env, address = {}) => (await load(env, address)).upstream.targets;

async function refusalOf(env, address = {}) {
  const error = await load(env, address).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(StartError);
  return error.message;
}

describe('the gateway with no file', () => {
  test('serves each vendor whose key is set, in its own format and at its own prices', async () => {
    const targets = await targetsOf({ OPENAI_API_KEY: 'key-o', ANTHROPIC_API_KEY: 'key-a', GEMINI_API_KEY: 'key-g' });
    const named = (name) => ({ name, format: name, provider: name });
    expect(targets).toEqual([
      { ...named('openai'), apiKey: 'key-o', baseURL: 'https://api.openai.com/v1' },
      { ...named('anthropic'), apiKey: 'key-a', baseURL: 'https://api.anthropic.com', models: ['claude-*'] },
      { ...named('google'), apiKey: 'key-g', baseURL: 'https://generativelanguage.googleapis.com' },
    ]);
  });

  test("does not give another host the vendor's models or prices", async () => {
    const baseURL = 'https://api.deepseek.com/anthropic';
    expect(await targetsOf({ ANTHROPIC_API_KEY: KEY, ANTHROPIC_BASE_URL: baseURL })).toEqual([
      { name: 'anthropic', format: 'anthropic', apiKey: KEY, baseURL },
    ]);
  });

  test('reads variables as the SDKs do: trimmed, unset if blank, and GOOGLE_API_KEY first', async () => {
    const env = {
      OPENAI_API_KEY: ' ',
      GOOGLE_API_KEY: `${KEY}\r`,
      GEMINI_API_KEY: 'other',
      GOOGLE_GEMINI_BASE_URL: '',
    };
    expect(await targetsOf(env)).toMatchObject([{ name: 'google', apiKey: KEY, provider: 'google' }]);
  });

  test('refuses to start with no key', async () => {
    expect(await refusalOf({ OPENAI_BASE_URL: 'https://api.openai.com/v1' })).toMatch(/Set OPENAI_API_KEY, ANTHROPIC/);
  });

  test.each([
    {
      env: { OPENAI_API_KEY: KEY, GEMINI_API_KEY: `Bearer ${KEY}` },
      says: /^GEMINI_API_KEY must be a real API key\.$/,
    },
    { env: { OPENAI_API_KEY: 'your-api-key' }, says: /^OPENAI_API_KEY must be a real API key\.$/ },
    { env: { OPENAI_API_KEY: KEY, OPENAI_BASE_URL: KEY }, says: /^OPENAI_BASE_URL must be an http or https URL/ },
  ])('names the variable and not its value: $says', async ({ env, says }) => {
    const message = await refusalOf(env);
    expect(message).toMatch(says);
    expect(message).not.toContain(KEY);
  });
});

describe("a target at the gateway's own address", () => {
  const envFor = (url) => ({ OPENAI_API_KEY: KEY, OPENAI_BASE_URL: url });

  test.each([
    { host: '127.0.0.1', url: 'http://127.0.0.1:8080/v1' },
    { host: '127.0.0.1', url: 'http://LOCALHOST:8080/v1' },
    { host: '127.0.0.1', url: 'http://0.0.0.0:8080' },
    { host: '127.0.0.1', url: 'http://[::ffff:127.0.0.1]:8080' },
    { host: 'localhost', url: 'http://[::1]:8080/v1' },
    { host: '0.0.0.0', url: 'http://localhost:8080/v1' },
    { host: '::', url: 'http://127.0.0.1:8080/v1' },
    { host: '::1', url: 'http://localhost/v1', port: 80 },
    { host: '192.0.2.1', url: 'http://192.0.2.1:8080/v1' },
  ])('is refused: $url on $host', async ({ url, ...address }) => {
    expect(await refusalOf(envFor(url), address)).toMatch(/^OPENAI_BASE_URL .* is the gateway's own/);
  });

  test("is refused at each of the machine's addresses, if the gateway listens on all", async () => {
    for (const { address, family } of Object.values(networkInterfaces()).flat()) {
      const url = `http://${family === 'IPv6' ? `[${address}]` : address}:8080`;
      expect(await refusalOf(envFor(url), { host: '::' })).toContain("the gateway's own");
    }
  });

  test.each([
    { host: '127.0.0.1', url: 'http://localhost:11434/v1' },
    { host: '0.0.0.0', url: 'http://203.0.113.7:8080/v1' },
    { host: '192.0.2.1', url: 'http://127.0.0.1:8080/v1' },
  ])('is not mistaken for $url on $host', async ({ url, ...address }) => {
    expect(await targetsOf(envFor(url), address)).toMatchObject([{ baseURL: url }]);
  });
});
