import http from 'node:http';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';
import { memoryStore } from 'tokenweir';
import { pagerDuty, sendAlerts, slack, webhook } from 'tokenweir/monitor';
import { expect, test } from 'vitest';
import { collect, setUp } from '../support/limiter.js';
import { host, until } from '../support/serve.js';

const secret = 'whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3';

/** A receiver that answers with `statuses` in turn, and a budget that `channelsFor` its URL are told of. */
async function setUpAlerts(channelsFor, statuses = []) {
  const received = [];
  const server = http.createServer(async (req, res) => {
    received.push({ path: req.url, headers: req.headers, body: await text(req) });
    res.writeHead(statuses[received.length - 1] ?? 200, { location: '/elsewhere', 'retry-after': '86400' }).end();
  });
  const { limiter, clock } = setUp([{ name: 'spend', usd: 100, per: 'month', alertAt: [0.8] }], {
    store: memoryStore(),
  });
  const alerts = sendAlerts(limiter, channelsFor(await host(server)));
  await clock.advance('8d');
  const cross = (key = 'acme') => limiter.adjust({ key, labels: { email: 'private' } }, { usd: 80 });
  const tick = (condition) => until(() => clock.advance('1s').then(condition));
  return { received, alerts, cross, tick, warnings: collect(limiter, 'warning') };
}

test('each channel gets the alert in its own form, with the key as plain text', async () => {
  const called = [];
  const { received, alerts, cross } = await setUpAlerts((url) => [
    slack(`${url}/slack`),
    pagerDuty({ routingKey: 'routing', url: `${url}/pager` }),
    webhook({ url: `${url}/hook`, secret }),
    (alert) => called.push(alert),
  ]);
  await cross('<!channel> &\n');
  await alerts.close();
  const at = (path) => received.find((each) => each.path === path);

  expect(JSON.parse(at('/slack').body)).toMatchObject({
    mrkdwn: false,
    text: 'Limit "spend" for "&lt;!channel&gt; &amp;\\n" has reached 80%: $80.00 of $100.00. At this pace it runs out on 2027-01-11 00:00 UTC. It resets on 2027-02-01 00:00 UTC.',
  });
  expect(JSON.parse(at('/pager').body)).toMatchObject({
    routing_key: 'routing',
    event_action: 'trigger',
    dedup_key: called[0].id,
    payload: { summary: called[0].message, severity: 'warning' },
  });
  expect(new Webhook(secret).verify(at('/hook').body, at('/hook').headers)).toMatchObject({
    data: { scope: '<!channel> &\n', used: 80 },
  });
  expect(JSON.stringify(received)).not.toContain('private');
});

test('delivery is retried under one id, never for a day, and then succeeds', async () => {
  const { received, cross, tick, warnings } = await setUpAlerts((url) => [webhook({ url, secret })], [429]);
  await cross();
  await tick(() => received.length === 2);
  expect([received[1].headers['webhook-id'], warnings]).toEqual([received[0].headers['webhook-id'], []]);
});

test.each([410, 307])('a %i is not retried or followed, and the warning keeps the URL secret', async (status) => {
  const { received, cross, warnings } = await setUpAlerts((url) => [slack(`${url}/T00/secret`)], [status]);
  await cross();
  await until(() => warnings.length === 1);
  expect([received.length, warnings[0].code, warnings[0].message.includes('secret')]).toEqual([
    1,
    'alert_failed',
    false,
  ]);
});

test('a channel that hangs or throws gets five attempts, and holds up nothing else', async () => {
  let attempts = 0;
  const broken = () => (attempts++ % 2 === 0 ? new Promise(() => {}) : JSON.parse('{'));
  const { received, cross, tick, warnings } = await setUpAlerts((url) => [broken, slack(url)]);
  await cross();
  expect(attempts).toBe(0);
  await until(() => received.length === 1);
  await tick(() => warnings.length === 1);
  expect(attempts).toBe(5);
});

test('bad settings throw at construction, without showing secrets', () => {
  expect(() => slack('hooks.slack.com/secret')).toThrow(
    /must be an http or https URL without credentials, but got 'other text'/,
  );
  expect(() => slack('https://user:secret@example.com')).toThrow("without credentials, but got 'other text'");
  expect(() => sendAlerts(setUp([]).limiter, ['https://example.com/secret'])).toThrow("[ 'https://example.com' ]");
  expect(() => webhook({ url: 'https://example.com', secret: 'whsec_c2hvcnQ=' })).toThrow(
    /at least 24 bytes .* '5 bytes'/,
  );
  expect(() => sendAlerts({}, [])).toThrow('limiter must be');
});
