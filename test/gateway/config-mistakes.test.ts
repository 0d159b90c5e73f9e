import { describe, expect, test } from 'vitest';
import { loadConfig } from '../../apps/gateway/src/config/index.js';
import { mistakesIn, SECRET } from '../support/gateway-config.js';

/** These take up lines 1 to 4, and lines 1 to 3. */
const TARGET = `targets:\n  - name: a\n    baseURL: http://127.0.0.1:9000/v1\n    apiKey: \${OPENAI_API_KEY}\n`;
const LIMIT = 'limits:\n  - name: a\n    requests: 5\n';

const second = (baseURL, apiKey) => `${TARGET}  - name: b\n    baseURL: ${baseURL}\n    apiKey: ${apiKey}\n`;

async function expectMistake({ file, line, says, env = {} }) {
  const start = `tokenweir.yaml:${line}: ${says}`;
  expect((await mistakesIn(file, env)).slice(0, start.length)).toBe(start);
}

describe('a mistake in the config file names its line and what was expected', () => {
  test.each([
    { file: 'limits:\n\t- name: a\n', line: 2, says: 'This line is indented with a tab. Expected spaces.' },
    { file: `${LIMIT}    requests: 6\n`, line: 4, says: 'This field is given twice.' },
    { file: `${LIMIT}   per: 1m\n`, line: 4, says: 'Expected valid YAML.' },
    { file: 'maxWait: 1s\n---\nretention: 9d\n', line: 2, says: 'A second document begins here.' },
    { file: `${LIMIT}    models: *\n`, line: 4, says: 'Expected an alias such as *name. Put quotes around' },
    { file: `${LIMIT}    models: *-mini\n`, line: 4, says: 'Expected an anchor above for this alias. Put quotes' },
    { file: `${LIMIT}    <<: other\n`, line: 4, says: 'After <<, expected the alias of some fields.' },
    { file: '\nmaxWait: !env WAIT\n', line: 2, says: 'Expected no tag.' },
    { file: `\nalerts: [{ slack: \${URL} }]\n`, line: 2, says: 'Inside { } or [ ], expected quotes around a variable' },
    { file: `routes:\n  a: [\${MODEL}]\n`, line: 2, says: 'Inside { } or [ ], expected quotes around a variable' },
    { file: `\nmaxWait: |${SECRET}\n`, line: 2, says: 'Expected valid YAML. Block scalar header' },
    { file: 'limits:\n\u00a0\u00a0- name: a\n', line: 2, says: 'This line has a no-break space.' },
    { file: `${LIMIT}    per:\u00a01h\n`, line: 4, says: 'This line has a no-break space.' },
    { file: `${LIMIT}    models: “gpt-4.1”\n`, line: 4, says: 'This value has curly quotes.' },
    { file: Buffer.from('limits:\n  - name: équipe\n', 'latin1'), line: 2, says: 'A character here cannot be read.' },
    { file: Buffer.from(LIMIT, 'utf16le'), line: 1, says: 'Expected text. Save the file as UTF-8.' },
  ])('in its YAML: $says', expectMistake);

  test.each([
    { file: `\nmaxWait: \${WAIT}\n`, line: 2, says: 'The variable WAIT is not set, or is empty.' },
    { file: `maxWait: \${WAIT}\n`, env: { WAIT: ' ' }, line: 1, says: 'The variable WAIT is not set, or is empty.' },
    { file: `maxWait: \${WAIT:-${SECRET}}\n`, line: 1, says: "Expected a variable's name and no more" },
    { file: `routes:\n  \${NAME}: a\n`, env: { NAME: 'b' }, line: 2, says: 'Expected a variable only after' },
    { file: `${LIMIT}    tokens: \${OPENAI_API_KEY}\n`, line: 4, says: 'limits[0].tokens must be a plain number' },
    { file: `${LIMIT}    per: \${OPENAI_API_KEY}\n`, line: 4, says: 'limits[0].per must be a duration above 0' },
  ])('in a variable: $says', expectMistake);

  test.each([
    { file: '- a\n', line: 1, says: 'The file must be fields among targets, routes, limits,' },
    { file: '\nlimit:\n', line: 2, says: 'limit is not known. Expected fields among targets, routes, limits,' },
    {
      file: `${LIMIT}    USD: 5\n`,
      line: 4,
      says: 'limits[0].USD is not known. Expected fields among name, requests,',
    },
    { file: `${TARGET}    ${SECRET}:\n`, line: 5, says: 'targets[0][…] is not known.' },
    { file: `${TARGET}  - name: b\n    apiKey: k\n`, line: 5, says: 'targets[1].baseURL is missing. Expected text.' },
    { file: `${LIMIT}  - requests: 5\n`, line: 4, says: 'limits[1].name is missing.' },
    { file: 'limits:\n  name: a\n', line: 1, says: 'limits must be a list, with "- " before each item.' },
    { file: `${LIMIT}    usd:\n`, line: 4, says: 'limits[0].usd must be a plain number, such as 40000 or 2.5.' },
    { file: `${LIMIT}    tokens: 40,000\n`, line: 4, says: 'limits[0].tokens must be a plain number' },
    { file: `${LIMIT}    shadow: maybe\n`, line: 4, says: 'limits[0].shadow must be true or false.' },
    { file: `${LIMIT}    by: teams\n`, line: 4, says: 'limits[0].by[0] must be one of all, team, key, model.' },
    { file: `${LIMIT}    when:\n      plan: free\n`, line: 5, says: 'limits[0].when.plan is not known.' },
    { file: `${LIMIT}  - name: team-month\n`, line: 4, says: 'limits[1].name must be another name' },
    {
      file: `${LIMIT}    when:\n      team: a, b\n`,
      line: 5,
      says: 'limits[0].when.team must be one value, or a list',
    },
    { file: 'retention: 3m\n', line: 1, says: 'retention must be a number of days, weeks or years' },
    { file: 'retention: 90\n', line: 1, says: 'retention must be a number of days, weeks or years' },
    { file: 'retention: 0d\n', line: 1, says: 'retention must be a number of days, weeks or years' },
  ])('in its shape: $says', expectMistake);

  test.each([
    { file: 'targets: []\n', line: 1, says: 'targets must be a list of at least one.' },
    { file: second(SECRET, 'key-b'), line: 6, says: 'targets[1].baseURL must be an http or https URL' },
    {
      file: second('http://localhost:8080', 'key-b'),
      line: 6,
      says: "targets[1].baseURL must be a provider's address",
    },
    {
      file: second('http://localhost:9', `Bearer ${SECRET}`),
      line: 7,
      says: 'targets[1].apiKey must be a real API key',
    },
    { file: TARGET + TARGET.slice('targets:\n'.length), line: 5, says: 'targets[1].name must be different from' },
    { file: `${TARGET}    discount: 20\n`, line: 5, says: 'targets[0].discount must be a share from 0 and below 1' },
    { file: `${TARGET}    models: []\n`, line: 5, says: 'targets[0].models' },
    {
      file: `${second('http://localhost:9', 'key-b')}    limits:\n      - requests: 1\n      - tokens: 0\n`,
      line: 10,
      says: 'targets[1].limits[1].tokens must be a number of at least 1.',
    },
    {
      file: `${TARGET}    models: gpt-*\nroutes:\n  gpt-4.1:\n    - gpt-4.1\n    - claude\n`,
      line: 9,
      says: "routes['gpt-4.1'][1] must be served by one of the targets.",
    },
    { file: 'routes:\n  a: b\n  c: []\n', line: 3, says: 'routes.c must be a list of at least one model.' },
    { file: `${LIMIT}  - name: b\n    usd: 5\n`, line: 4, says: 'limits[1].per must be given for a limit in usd' },
    { file: `${LIMIT}  - name: b\n`, line: 4, says: 'limits[1] must be a limit with at least one of requests' },
    { file: `${LIMIT}  - name: a\n    tokens: 5\n`, line: 4, says: 'limits[1].name must be different from' },
    { file: `${LIMIT}    per: day\n    timeZone: Mars\n`, line: 5, says: 'limits[0].timeZone must be a time zone' },
    {
      file: `${LIMIT}    burst:\n      tokens: 5\n`,
      line: 4,
      says: 'limits[0].burst must be only fields among requests.',
    },
    {
      file: 'prices:\n  gpt-4.1:\n    input: 1\n    output: -1\n',
      line: 4,
      says: "prices['gpt-4.1'].output must be USD",
    },
    { file: '\nmaxWait: 30\n', line: 2, says: "maxWait must be a duration with its unit, such as '30s' or '30ms'." },
    { file: `alerts:\n  - slack: ${SECRET}\n`, line: 2, says: 'alerts[0].slack must be an http or https URL' },
    {
      file: `alerts:\n  - webhook:\n      url: http://127.0.0.1:9\n      secret: ${SECRET}\n`,
      line: 4,
      says: "alerts[0].webhook.secret must be 'whsec_' and then",
    },
    {
      file: 'proxy:\n  headers:\n    - x-a\n    - authorization\n',
      line: 4,
      says: 'proxy.headers[1] must be the name of',
    },
    { file: 'proxy:\n  endpoints: /files\n', line: 2, says: 'proxy.endpoints[0] must be a method and a path' },
  ])('that the library finds: $says', expectMistake);

  test('behind an alias, at the line where it is written', () =>
    expectMistake({
      file: `${TARGET}    limits: &quota\n      - requests: 5\nlimits: *quota\n`,
      line: 6,
      says: 'limits[0].name is missing.',
    }));

  test('with all those of its kind, in the order of their lines', async () => {
    const message = await mistakesIn(`retention: soon\n${LIMIT}    tokens: many\n    pre: day\n`);
    expect(message.match(/^\S+ \S+/gm)).toEqual([
      'tokenweir.yaml:1: retention',
      'tokenweir.yaml:5: limits[0].tokens',
      'tokenweir.yaml:6: limits[0].pre',
    ]);
  });
});

test('aliases that stand for a billion values are refused', async () => {
  const levels = Array.from(
    { length: 9 },
    (_, level) => `a${level + 1}: &a${level + 1} [${`*a${level}, `.repeat(10)}]`,
  );
  expect(await mistakesIn(['a0: &a0 x', ...levels].join('\n'))).toMatch(
    /^tokenweir.yaml:10: The aliases .* at most 1000/,
  );
});

test('a config file that is missing is named', async () => {
  const loading = loadConfig({ config: 'missing.yaml', host: '127.0.0.1', port: 8080 }, { OPENAI_API_KEY: SECRET });
  await expect(loading).rejects.toThrow(/^Could not read the config file missing.yaml. ENOENT/);
});
