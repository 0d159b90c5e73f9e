import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import axe from 'axe-core';
import express from 'express';
import { chromium } from 'playwright-core';
import { fakeClock, fileStore, memoryStore } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { redisStore } from 'tokenweir/redis';
import { createUpstream } from 'tokenweir/upstream';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { watch } from '../support/dashboard.js';
import { input, setUp } from '../support/limiter.js';
import { usePglite } from '../support/postgres.js';
import { findProgram } from '../support/programs.js';
import { connect, hasRedis, ownServer, shared } from '../support/redis.js';
import { host } from '../support/serve.js';
import { isSoak } from '../support/soak.js';
import { scratchFile } from '../support/stores.js';

const executablePath = findProgram(process.env.CHROMIUM, 'google-chrome', 'chromium-browser', 'chromium');
if (!executablePath) console.warn("There is no Chromium, so the dashboard's page is not tested.");

const HTML_KEY = '<img src=x onerror="document.title=1"><b>a&b=#%</b>';
const LONG_KEY = 'w'.repeat(120);
/** A dollar per 1,000 tokens. */
const prices = { flat: { input: 1000, output: 1000 } };
const limits = [
  { name: 'rate', tokens: 6000 },
  { name: 'plan', usd: ({ labels }) => (labels.plan === 'pro' ? 500 : 10), per: 'month' },
  { name: 'teams', by: 'team', usd: 5000, per: 'month' },
];
const eventually = (read) => expect.poll(read, { timeout: 15_000, interval: 20 });

function start(store, time = '2027-01-28T12:00:00Z') {
  const context = setUp(limits, { prices, store, clock: fakeClock(time), maxWait: 0 });
  context.limiter.on('warning', () => {});
  const call = async (key, inputTokens, labels = {}) => {
    const { lease } = await context.limiter.tryAcquire(
      input(inputTokens, { key, labels: { team: 'core', ...labels }, model: 'flat' }),
    );
    lease?.settle({ inputTokens, outputTokens: 0 });
  };
  return { ...context, call };
}

/** Each gives a function that opens the same state again, as a restart does. */
const lastingStores = [
  [
    'a file',
    () =>
      (
        (path) => () =>
          fileStore(path)
      )(scratchFile()),
  ],
  ...(hasRedis
    ? [
        [
          'Redis',
          () =>
            (
              (prefix) => () =>
                redisStore(connect.ioredis(shared.port), { prefix, time: 'limiter', timeout: '10s' })
            )(randomUUID()),
        ],
      ]
    : []),
];

describe.runIf(executablePath)('in Chromium', () => {
  const { newDb } = usePglite();
  let browser;
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath, args: ['--disable-quic'] });
  });
  afterAll(() => browser.close());

  /** Opens the page. The test fails if that raises an error or asks for anything elsewhere. */
  async function open(handler, fragment = '') {
    const server = { isFailing: false, urls: [] };
    const app = express().use('/a/b', (req, res, next) => {
      server.urls.push(req.url);
      return server.isFailing ? res.sendStatus(502) : handler(req, res, next);
    });
    const url = `${await host(http.createServer(app))}/a/b/`;
    const page = await browser.newPage({ timezoneId: 'UTC', locale: 'en-US' });
    const problems = [];
    page.on('pageerror', (error) => problems.push(error));
    page.on('console', (message) => /Content Security Policy/.test(message.text()) && problems.push(message.text()));
    page.on('request', (request) => request.url().startsWith(url) || problems.push(request.url()));
    onTestFinished(async () => {
      await page.close();
      expect(problems).toEqual([]);
    });
    await page.clock.install();
    await page.goto(url + fragment);
    const panel = (name) => page.getByRole('region', { name, exact: true });
    const flat = (text) => text.replace(/\s+/g, ' ').trim();
    return {
      page,
      server,
      panel,
      /** Like `eventually`, with a second of the page's time skipped before each look. */
      afterRefresh: (read) =>
        expect.poll(() => page.clock.fastForward(1000).then(read), { timeout: 15_000, interval: 100 }),
      text: async (name) => flat(await panel(name).innerText()),
      rows: async (name) => (await panel(name).locator('tbody tr').allInnerTexts()).map(flat),
      search: (text) => page.getByRole('searchbox').fill(text),
    };
  }

  test('any of 500 tenants is found, with its limits, its waits and its refusals by cause, at a URL of its own', async () => {
    const { limiter, clock, call } = start(memoryStore());
    const { handler } = watch(limiter);
    for (let tenant = 0; tenant < 500; tenant++)
      await call(`tenant-${tenant}`, 6000, { plan: 'pro', team: `team-${tenant % 2}` });
    await call('Quiet Ltd', 4500);
    for (const _ of [1, 2, 3]) await call('Quiet Ltd', 3000);
    const waiting = limiter.acquire(
      input(2000, { key: 'Quiet Ltd', model: 'flat', labels: { team: 'core' }, maxWait: '1m' }),
    );
    await clock.advance('5s');
    await waiting;
    await call('Quiet Ltd', 5900);

    const { page, text, rows, search } = await open(handler);
    await search('quiet l');
    await page.keyboard.press('Enter');
    await page.waitForURL(/#key=Quiet\+Ltd$/);
    await page.reload();
    await eventually(() => rows('Limits')).toEqual([
      'Quiet Ltd limit plan 65% $4.50 of $10.00 a month $2.00 held Refusing calls resets Feb 1, 12:00 AM',
      'team core limit teams <1% $4.50 of $5,000.00 a month $2.00 held Lasts at this pace resets Feb 1, 12:00 AM',
      'Quiet Ltd limit rate 100% 6,000 of 6,000 tokens a minute Full all back by Jan 28, 12:01 PM',
    ]);
    expect(await rows('Requests')).toEqual(['429 rate 3', '402 plan 1']);
    expect(await text('Requests')).toContain('Had to wait 1 5 s on average, 5 s at most');

    await search('TEAM-1');
    await page.getByRole('link', { name: 'team team-1' }).click();
    await eventually(() => rows('Limits')).toEqual([expect.stringContaining('$1,500.00 of $5,000.00')]);
    expect(await text('Requests')).toContain('Served 250');
  });

  test.each(lastingStores)(
    'after a restart on %s, every budget is listed and found, and none is rounded up',
    async (_name, prepare) => {
      const reopen = prepare();
      const before = start(reopen());
      const spend = (key, usd, plan) => before.limiter.adjust({ key, labels: { plan, team: 'core' } }, { usd });
      for (let tenant = 0; tenant < 120; tenant++) await spend(`tenant-${tenant}`, 0.01 * (tenant + 1));
      await spend('nearly', 499.986, 'pro');
      await spend('refused', 9.6);
      await before.call('refused', 1000);
      await spend('gone', 10);
      await spend('k'.repeat(200), 9.5);
      await before.limiter.close();

      const { page, panel, text, rows, search } = await open(
        watch(start(reopen(), '2027-01-28T13:00:00Z').limiter).handler,
      );
      await eventually(async () => (await rows('Budgets')).slice(0, 5)).toEqual([
        'gone limit plan 100% $10.00 of $10.00 a month Spent resets Feb 1, 12:00 AM',
        'refused limit plan 96% $9.60 of $10.00 a month Spent resets Feb 1, 12:00 AM',
        'nearly limit plan 99% $499.98 of $500.00 a month Runs out Jan 28, 01:01 PM resets Feb 1, 12:00 AM',
        expect.stringMatching(/^sha256:\S+ limit plan 95% /),
        expect.stringMatching(/^team core limit teams 12% /),
      ]);
      expect(await text('Outlook')).toContain(
        'Budgets spent 2 of 125 and 2 nearly Next to run out Jan 28, 01:01 PM plan nearly',
      );
      await panel('Budgets').getByRole('button', { name: 'Last' }).click();
      await eventually(() => text('Budgets')).toMatch(/tenant-0 limit plan <1% \$0.01 of .* Page 13 of 13/);

      await search('nearly');
      await page.keyboard.press('Enter');
      await eventually(() => rows('Limits')).toContainEqual(expect.stringContaining('$499.98 of $500.00'));
      expect(await text('Requests')).toContain('no record of this caller');
    },
  );

  test.runIf(hasRedis)('with Redis down, it says what is unknown, and what is old', async () => {
    const redis = await ownServer();
    const client = connect.ioredis(redis.port);
    await client.ping();
    const { limiter } = start(redisStore(client, { time: 'limiter', onStoreError: 'allow' }));
    await limiter.adjust({ key: 'a', labels: { team: 'core' } }, { usd: 10 });
    const watching = await open(watch(limiter).handler);
    await eventually(() => watching.text('Outlook')).toMatch(/All processes .* Budgets spent 1 of 2/);

    redis.signal('SIGSTOP');
    onTestFinished(() => redis.signal('SIGCONT'));
    const [fresh, caller] = [await open(watch(limiter).handler), await open(watch(limiter).handler, '#key=a')];
    await caller
      .afterRefresh(() => caller.text('Limits'))
      .toBe('Limits All processes · not read The store is not answering. These figures are unknown.');
    await fresh
      .afterRefresh(() => fresh.text('Budgets'))
      .toMatch(/The store is not answering. These figures are unknown.$/);
    await watching.afterRefresh(() => watching.text('Budgets')).toMatch(/may be out of date.* \$10.00 of \$10.00/);
    expect(await watching.text('Outlook')).toContain('Budgets spent unknown Next to run out unknown');

    redis.signal('SIGCONT');
    await fresh.afterRefresh(() => fresh.text('Outlook')).toContain('Budgets spent 1 of 2');
  });

  test('paused or failing, the age of the figures stays in view and grows', async () => {
    const { page, server, text } = await open(watch(start(memoryStore()).limiter).handler);
    const status = page.locator('.status');
    await eventually(() => text('Traffic')).toMatch(/This process, since Jan 28, 12:00 PM · .* s old/);
    await page.getByRole('button', { name: 'Pause' }).click();
    await page.mouse.wheel(0, 2000);
    await page.clock.fastForward('05:00');
    await eventually(() => status.innerText()).toMatch(/^Paused. The figures .* are 5 min old/);
    await eventually(async () => (await status.boundingBox()).y).toBe(0);
    server.isFailing = true;
    await page.getByRole('button', { name: 'Resume' }).click();
    await page.clock.fastForward('01:00');
    await eventually(() => status.innerText()).toMatch(/^Not up to date. The server answered 502.* are 6 min old/);
  });

  test('a selected key and a hidden series outlast a refresh, and the keyboard reads a chart', async () => {
    const { limiter, clock, call } = start(memoryStore());
    const { handler } = watch(limiter);
    await call('first', 100);
    await call('second', 50);
    await clock.advance('3s');
    const { page, panel, text, rows, afterRefresh } = await open(handler);
    const allKeys = panel('Tokens a minute').getByRole('button', { name: /All keys/ });
    await allKeys.click();
    await panel('Top keys').getByRole('link', { name: 'second' }).selectText();

    await call('second', 900);
    await call('third', 2000);
    await afterRefresh(() => text('Tokens a minute')).toContain('Key third');
    expect([await page.evaluate(() => String(getSelection())), await allKeys.getAttribute('aria-pressed')]).toEqual([
      'second',
      'false',
    ]);
    await page.evaluate(() => getSelection().empty());
    await afterRefresh(async () => (await rows('Top keys'))[0]).toBe(
      'third 1 2,000 input tokens 1 2,000 tokens 0 $2.00',
    );

    await panel('Tokens a minute').getByRole('slider').press('ArrowLeft');
    await eventually(() => text('Tokens a minute')).toContain('12:00:02 All keys 150');
    await page.keyboard.press('Home');
    await eventually(() => text('Tokens a minute')).toContain('11:59:34 All keys none');
  });

  /** A dashboard with something in every panel. */
  async function withEverything() {
    const { limiter, clock, call } = start(memoryStore());
    const book = ledger(limiter, { db: await newDb() });
    onTestFinished(() => book.close());
    const answer = (status, body, headers = {}) =>
      host(
        http.createServer((_req, res) =>
          res.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body)),
        ),
      );
    const quota = { 'x-ratelimit-limit-tokens': '90000', 'x-ratelimit-remaining-tokens': '80000' };
    const targets = [
      { name: 'broke', apiKey: false, baseURL: await answer(429, { error: { type: 'insufficient_quota' } }) },
      {
        name: 'spare',
        apiKey: false,
        baseURL: await answer(200, chatReply(5, 5), quota),
        limits: [{ requests: 50, per: '1h' }],
      },
    ];
    const upstream = createUpstream({ targets, clock });
    onTestFinished(upstream.close);

    await call('=1+1', 3000);
    await book.flush();
    await clock.advance('1d');
    const { handler } = watch(limiter, { ledger: book, upstream, timeZone: 'Pacific/Auckland' });
    for (let tenant = 0; tenant < 12; tenant++) await call(`tenant-${tenant}`, 100);
    for (const key of [HTML_KEY, HTML_KEY, LONG_KEY]) await call(key, 4500, { team: LONG_KEY });
    await upstream
      .fetch(`${targets[0].baseURL}/chat/completions`, { method: 'POST', body: JSON.stringify(chatRequest()) })
      .then((reply) => reply.text());
    return handler;
  }

  test("it has the ledger's history with its CSV, and the health of each target", async () => {
    const { page, panel, text, rows } = await open(await withEverything());
    await eventually(() => text('Spend history')).toMatch(
      /\$13.20 in 30 days, by Pacific\/Auckland time .* Jan 30 Cost \$10.20/,
    );
    expect(await rows('Spend history')).toEqual(expect.arrayContaining(['flat 15 $13.20', '=1+1 1 $3.00']));
    await panel('Spend history').getByRole('button', { name: '7 days' }).click();
    await eventually(() => text('Spend history')).toContain('in 7 days');
    const [download] = await Promise.all([
      page.waitForEvent('download'),
      page.getByRole('link', { name: 'Download CSV' }).click(),
    ]);
    expect(readFileSync(await download.path(), 'utf8')).toContain(`"2027-01-29","'=1+1","flat",1,3000`);

    expect(await rows('Upstream')).toEqual([
      'broke Resting until 12:01:00 out of credit, or a bad key 1 of 1 1 × 429 Not reported',
      expect.stringMatching(
        /^spare Answering 0 of 1 80,000 of 90,000 left tokens a minute for gpt.* 1 of 50 requests an hour/,
      ),
    ]);
    await panel('Spend history').getByRole('link', { name: '=1+1' }).click();
    await eventually(() => text('Spend history')).toContain('$3.00 in 30 days');
  });

  test('names stay text, and what is searched for stays out of URLs', async () => {
    const { page, server, rows, search } = await open(await withEverything());
    await search('<img src');
    await page.locator('search').getByRole('link', { name: HTML_KEY }).click();
    await page.reload();
    await eventually(() => rows('Requests')).toEqual(['429 rate 1']);
    expect([
      await page.locator('h2.caller').innerText(),
      await page.locator('img').count(),
      await page.title(),
    ]).toEqual([HTML_KEY, 0, 'tokenweir']);
    expect(server.urls.filter((url) => url.includes('img'))).toEqual([]);
  });

  test('no view has an axe violation or cuts anything off, light or dark, on a desktop or a phone', async () => {
    const { page, panel, search } = await open(await withEverything());
    await page.evaluate(axe.source);
    const views = {
      overview: () => panel('Spend history').getByRole('slider').waitFor(),
      search: () => search('w').then(() => page.getByText('2 found.').waitFor()),
      caller: () =>
        page.keyboard
          .press('Enter')
          .then(() => panel('Requests').waitFor())
          .then(views.overview),
    };
    const looks = [
      ['light', 1280],
      ['dark', 360],
      ['dark', 560],
      ...(isSoak
        ? [
            ['light', 360],
            ['dark', 1280],
          ]
        : []),
    ];
    const faults = [];
    for (const [name, show] of Object.entries(views)) {
      await show();
      for (const [colorScheme, width] of looks) {
        await page.emulateMedia({ colorScheme });
        await page.setViewportSize({ width, height: 800 });
        // axe is slow. The middle width is here only for what it might cut off, and a search changes only its results.
        const scope = name === 'search' && !isSoak ? 'search' : 'html';
        const audit = async (scope) => (await globalThis.axe.run(scope, { resultTypes: ['violations'] })).violations;
        const violations = width === 560 ? [] : await page.evaluate(audit, scope);
        const cut = await page.evaluate(() => {
          const isCut = (element) => element.scrollWidth > element.clientWidth + 1;
          return [...document.querySelectorAll('html, section, .results, td, tbody th, dd, .chart')]
            .filter(isCut)
            .map(({ outerHTML }) => outerHTML.slice(0, 80));
        });
        const found = [...violations.map(({ id, nodes }) => `${id} ${nodes[0].html}`), ...cut];
        faults.push(...found.map((fault) => `${name}, ${colorScheme}, ${width}: ${fault}`));
      }
    }
    expect(faults).toEqual([]);
  }, 120_000);
});
