import { execFileSync } from 'node:child_process';
import Fastify from 'fastify';
import tokenweir, { keys, rateLimit } from 'tokenweir/fastify';
import { describe, expect, test } from 'vitest';
import { chatRequest, words } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { root } from '../support/processes.js';
import { serve } from '../support/serve.js';

describe.each(frameworks)('$name', (framework) => {
  test.skipIf(framework.lacksProxyTrust).each([
    [{}, false, ['proxy_not_trusted']],
    [{}, true, ['proxy_trusts_all']],
    [{ key: () => 'own' }, true, []],
  ])('with %j and every proxy trusted: %s, it warns of %j', async (options, proxied, codes) => {
    const app = await serve(framework, { limits: [{ requests: 9 }], ...options }, { proxied });
    for (let round = 0; round < 2; round++) await app.post(undefined, { headers: { 'x-forwarded-for': '192.0.2.9' } });
    expect(app.warnings.map(({ code }) => code)).toEqual(codes);
  });

  test('setLimits reaches the middleware, and a shadow limit shows in no header', async () => {
    const app = await serve(framework, { limits: [{ requests: 1, shadow: true }] });
    for (let round = 0; round < 2; round++)
      expect((await app.post()).headers['x-ratelimit-limit-requests']).toBeUndefined();
    app.limiter.setLimits([{ tokens: 100 }]);
    expect((await app.post(chatRequest(words(200)))).status).toBe(413);
  });
});

test.each([
  ['(req, res, next) => make()(req, res, next)', 1],
  ['make()', 0],
])('a limiter from %s gives %i warnings of being made per request', (middleware, warnings) => {
  const script = `
    const make = () => require('tokenweir/express').rateLimit({ limits: [{ requests: 1 }] });
    process.on('warning', ({ code }) => console.log(code));
    const server = require('express')().use(${middleware}).listen(0, '127.0.0.1', async () => {
      for (let round = 0; round < 3; round++) await fetch('http://127.0.0.1:' + server.address().port);
      process.exit();
    });`;
  const output = execFileSync(process.execPath, ['--no-warnings', '-e', script], { cwd: root });
  expect(String(output)).toBe('limiter_per_request\n'.repeat(warnings));
});

test('a request that is injected straight after start-up gives no warning', async () => {
  const app = Fastify();
  await app.register(tokenweir, { limits: [{ requests: 1 }] });
  const warnings = [];
  app.tokenweir.limiter.on('warning', (warning) => warnings.push(warning));
  const { statusCode } = await app.get('/', async () => 'ok').inject('/');
  expect([statusCode, warnings]).toEqual([200, []]);
});

test('a label that nothing sets is warned of, and an extractor that was not called is an error', async () => {
  const app = await serve(frameworks[1], { limits: [{ requests: 9, when: { models: 'gpt-4.1' } }] });
  await app.post();
  expect(app.warnings).toMatchObject([{ code: 'label_missing', message: expect.stringContaining('"models"') }]);
  expect(() => rateLimit({ limits: [], key: keys.apiKey })).toThrow('keys.apiKey()');
});
