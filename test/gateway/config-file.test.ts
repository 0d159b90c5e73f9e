import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Ajv } from 'ajv';
import OpenAI from 'openai';
import { describe, expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { startBillingProvider } from '../support/billing-provider.js';
import { runGateway, startGatewayApp } from '../support/gateway-app.js';
import { configFile, loadFile, SECRET } from '../support/gateway-config.js';
import { hasPostgres } from '../support/postgres.js';
import { newDatabase } from '../support/postgres-databases.js';
import { root } from '../support/processes.js';
import { startProvider } from '../support/upstream.js';

const read = (path) => readFileSync(join(root, path), 'utf8');

const EXAMPLE = read('apps/gateway/tokenweir.example.yaml');
const EXAMPLE_ENV = {
  ANTHROPIC_API_KEY: SECRET,
  SLACK_WEBHOOK_URL: 'http://127.0.0.1:9/slack',
  PAGERDUTY_ROUTING_KEY: 'routing-key',
  ALERT_WEBHOOK_SECRET: `whsec_${'A'.repeat(32)}`,
};

const CLEAN = `targets:
  - name: local
    baseURL: http://127.0.0.1:9000/v1
    apiKey: false
    format: openai
    askForUsage: true
limits:
  - name: café
    by: team
    when:
      team: équipe
    usd: 2.5
    tokens: 40000
    per: month
    alertAt: [0.8, 1]
retention: 14d
maxWait: 0
`;

const quoted = CLEAN.replace(/: (2\.5|40000|0|true|false)$/gm, ': "$1"').replace('[0.8, 1]', "['0.8', '1']");

/** Every value comes from a variable. */
const variables = {};
const withVariables = CLEAN.replace(/(?<=: )[^[\n]+$/gm, (value, offset) => {
  variables[`V${offset}`] = `${value}\n`;
  return `\${V${offset}}`;
});

describe('the config file', () => {
  test('gives each value its type', async () => {
    expect(await loadFile(CLEAN)).toEqual({
      upstream: {
        targets: [
          { name: 'local', baseURL: 'http://127.0.0.1:9000/v1', apiKey: false, format: 'openai', askForUsage: true },
        ],
      },
      limits: [
        {
          name: 'café',
          by: ['team'],
          when: { team: ['équipe'] },
          usd: 2.5,
          tokens: 40_000,
          per: 'month',
          alertAt: [0.8, 1],
        },
      ],
      retentionMs: 14 * 86_400_000,
      maxWait: '0',
      alerts: [],
      proxy: {},
    });
  });

  test.each([
    { form: 'a BOM and CRLF', content: `\uFEFF${CLEAN.replaceAll('\n', '\r\n')}` },
    { form: 'UTF-16 from PowerShell', content: Buffer.from(`\uFEFF${CLEAN.replaceAll('\n', '\r\n')}`, 'utf16le') },
    { form: 'big-endian UTF-16', content: Buffer.from(`\uFEFF${CLEAN}`, 'utf16le').swap16() },
    { form: 'a comment in Latin-1', content: Buffer.concat([Buffer.from('# é\n', 'latin1'), Buffer.from(CLEAN)]) },
    { form: 'quoted numbers and booleans', content: quoted },
    { form: 'variables', content: withVariables },
    {
      form: 'capitals',
      content: CLEAN.replace(/(?<=: )(true|false|openai|team|équipe|14d)$/gm, (word) => word.toUpperCase()),
    },
    {
      form: 'other spellings',
      content: CLEAN.replace('true', 'yes').replace('40000', '40_000').replace('14d', '2 weeks'),
    },
    { form: 'empty sections', content: `---\n${CLEAN}alerts:\n  # - slack: \${UNSET}\nproxy:\nroutes: ~\n` },
    { form: 'JSON', content: JSON.stringify(parse(CLEAN), null, '\t') },
  ])('gives the same with $form', async ({ content }) => {
    expect(await loadFile(content, variables)).toEqual(await loadFile(CLEAN));
  });

  test.each(['', '# Nothing yet.\n', 'targets:\n', 'maxWait: 1s\n'])(
    "uses the environment's vendors for %j",
    async (content) => {
      expect((await loadFile(content)).upstream.targets).toMatchObject([{ name: 'openai', apiKey: SECRET }]);
    },
  );

  test.each(['a: [b] # c', 'x\nretention: 1d', `\${OPENAI_API_KEY}`, '*a', "$&'", 'null', '007'])(
    "takes a variable's value as it is: %j",
    async (value) => {
      const file = `limits:\n  - name: \${NAME}\n    requests: 1\n  - name: b-\${NAME}-\${NAME}\n    requests: 1\n`;
      const { limits } = await loadFile(file, { NAME: value });
      expect(limits.map(({ name }) => name)).toEqual([value, `b-${value}-${value}`]);
    },
  );

  test('may repeat fields with an alias', async () => {
    const { limits } = await loadFile(
      'limits:\n  - &first { name: a, usd: 5, per: day }\n  - { <<: *first, name: b }\n',
    );
    expect(limits[1]).toEqual({ name: 'b', usd: 5, per: 'day' });
  });

  test('has an example that loads', async () => {
    const { upstream, limits, alerts } = await loadFile(EXAMPLE, EXAMPLE_ENV);
    const namesOf = (list) => list.map(({ name }) => name);
    expect({ targets: namesOf(upstream.targets), limits: namesOf(limits), alerts: namesOf(alerts) }).toEqual({
      targets: ['openai', 'anthropic', 'local'],
      limits: ['company', 'opus'],
      alerts: ['slack', 'pagerDuty', 'webhook'],
    });
  });

  test('has samples in the docs that load', async () => {
    const samples = [...read('docs/gateway-config.md').matchAll(/```yaml\n(.*?)```/gs)];
    expect(samples.length).toBeGreaterThan(3);
    for (const [, sample] of samples) await loadFile(sample, { ...EXAMPLE_ENV, GROQ_API_KEY: SECRET });
  });
});

describe('the JSON Schema of the config file', () => {
  const validate = new Ajv({ allowUnionTypes: true }).compile(JSON.parse(read('apps/gateway/dist/config.schema.json')));

  test.each([
    { form: 'the example', content: EXAMPLE },
    { form: 'a clean file', content: CLEAN },
    { form: 'quoted numbers and booleans', content: quoted },
    { form: 'a variable for every value', content: withVariables },
    { form: 'empty sections', content: 'targets:\nalerts:\n' },
  ])('accepts $form', ({ content }) => {
    validate(parse(content));
    expect(validate.errors).toBeNull();
  });

  test.each([
    'limit: []',
    'limits: [{ requests: 5 }]',
    'limits: [{ name: a, requests: many }]',
    'limits: [{ name: a, requests: 5, by: teams }]',
    'limits: [{ name: a, requests: 5, shadow: maybe }]',
    'targets: [{ name: a, baseUrl: b, apiKey: c }]',
    'retention: 3m',
    'maxWait: 30',
  ])('refuses %s', (content) => {
    expect(validate(parse(content))).toBe(false);
  });
});

describe('the command', () => {
  test.runIf(hasPostgres)("serves by the file's targets, routes, prices, limits and alerts", async () => {
    const provider = await startBillingProvider({ usage: [100_000, 100] });
    const slack = await startProvider(() => [200, {}]);
    const file = configFile(`
targets:
  - name: house
    baseURL: ${provider.url}/v1
    apiKey: \${HOUSE_KEY}
    limits: [{ requests: 1000, per: day }]
routes:
  cheap: gpt-4.1
prices:
  gpt-4.1: { input: 10, output: 10 }
limits:
  - { name: company, by: all, usd: 1, per: month, alertAt: 1 }
alerts:
  - slack: \${SLACK_URL}
`);
    const env = { HOUSE_KEY: SECRET, SLACK_URL: slack.url, DATABASE_URL: await newDatabase() };
    const gateway = await startGatewayApp(env, { args: ['--config', file] });
    async function askAs(team) {
      const client = new OpenAI({
        baseURL: `${gateway.url}/v1`,
        apiKey: (await gateway.issue({ team })).key,
        maxRetries: 0,
      });
      return client.chat.completions.create({
        model: 'cheap',
        max_tokens: 100,
        messages: [{ role: 'user', content: 'From tenant-1' }],
      });
    }

    expect(await askAs('search')).toMatchObject({ model: 'gpt-4.1' });
    await expect(askAs('support')).rejects.toThrow(/company/);
    await vi.waitFor(() => expect(slack.calls[0]?.body.text).toContain('company'), { timeout: 10_000 });
  });

  test('starts nothing if the file has a mistake', async () => {
    const file = configFile('limits:\n  - name: company\n    usd: 5\n    per: monthly\n');
    const data = join(dirname(file), 'data');
    const command = runGateway(['serve', '--port', '0', '--config', file, '--data', data], { OPENAI_API_KEY: SECRET });
    expect(await command.exitCode()).toBe(1);
    expect(command.output()).toContain(`${file}:4: limits[0].per must be a duration`);
    expect(existsSync(data)).toBe(false);
  });
});
