import http from 'node:http';
import express from 'express';
import express4 from 'express4';
import Fastify from 'fastify';
import Koa from 'koa';
import { chromium } from 'playwright-core';
import { memoryStore } from 'tokenweir';
import { dashboard } from 'tokenweir/monitor';
import { expect, onTestFinished, test } from 'vitest';
import { input, setUp } from '../support/limiter.js';
import { findProgram } from '../support/programs.js';
import { host } from '../support/serve.js';

const HTML_KEY = '<img src=x onerror="document.title=1"><b>bold</b>';
const authorize = async ({ headers }) =>
  headers.cookie === 'broken' ? JSON.parse('{') : headers.cookie === 'admin=yes' || headers.cookie;

async function busyDashboard() {
  const limits = [
    { name: 'tenant', tokens: 10_000 },
    { name: 'spend', usd: 10, per: 'month' },
  ];
  const { limiter, clock } = setUp(limits, { store: memoryStore() });
  limiter.on('warning', () => {});
  const handler = dashboard(limiter, { authorize });
  onTestFinished(handler.close);
  await clock.advance('2d');
  await limiter.adjust({ key: HTML_KEY }, { usd: 4 });
  for (let second = 0; second < 20; second++) {
    limiter.tryAcquire(input(2000, { key: HTML_KEY, model: 'gpt-4.1' })).lease?.settle({ inputTokens: 2100 });
    limiter.tryAcquire(input(50, { key: 'quiet', model: 'gpt-4.1' })).lease.settle({ inputTokens: 50 });
    await clock.advance('1s');
  }
  return handler;
}

const mounts = {
  'Express 4': (handler) => http.createServer(express4().use('/a/b', handler)),
  'Express 5': (handler) => http.createServer(express().all('/a/b', handler)),
  Koa: (handler) =>
    http.createServer(new Koa().use((ctx, next) => (ctx.path === '/a/b' ? handler(ctx, next) : next())).callback()),
  Fastify: async (handler) => (await Fastify().all('/a/b', handler).ready()).server,
};

test.each(Object.keys(mounts))('on %s it is read-only, and only for those whom authorize lets in', async (name) => {
  const url = `${await host(await mounts[name](await busyDashboard()))}/a/b`;
  const statusOf = async (query, cookie, method = 'GET') =>
    (await fetch(url + query, { method, headers: { cookie } })).status;
  for (const query of ['', '?data']) {
    expect(await Promise.all(['admin=yes', '', 'truthy', 'broken'].map((cookie) => statusOf(query, cookie)))).toEqual([
      200, 403, 403, 500,
    ]);
  }
  expect(await statusOf('', 'admin=yes', 'POST')).toBe(405);
});

test('it will not mount without authorize', () => {
  expect(() => dashboard(setUp([]).limiter)).toThrow('authorize must be a function');
});

test('in Chromium it shows who is refused and why, a key of HTML as text, and works by keyboard and on a phone', async ({
  skip,
}) => {
  const executablePath = findProgram(process.env.CHROMIUM, 'google-chrome', 'chromium-browser', 'chromium');
  skip(!executablePath, 'needs Chromium');
  const url = `${await host(mounts['Express 4'](await busyDashboard()))}/a/b/`;
  const browser = await chromium.launch({ executablePath, args: ['--disable-quic'] });
  onTestFinished(() => browser.close());
  const page = await browser.newPage({ timezoneId: 'UTC', locale: 'en-US' });
  expect((await page.goto(url)).status()).toBe(403);

  const problems = [];
  page.on('pageerror', (error) => problems.push(error));
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
  page.on('request', (request) => request.url().startsWith(url) || problems.push(request.url()));
  await page.context().addCookies([{ name: 'admin', value: 'yes', url }]);
  await page.goto(url);
  await page.waitForSelector('#estimates canvas');
  expect(await page.locator('#keys tr:nth-child(2) td').allTextContents()).toEqual([
    HTML_KEY,
    '12.6K',
    '$0.0252',
    '6',
    '14 (429 tenant)',
  ]);
  expect(await page.locator('#budgets').textContent()).toContain('runs out Jan 5');
  expect([await page.locator('img, b').count(), await page.locator('canvas').count(), await page.title()]).toEqual([
    0,
    5,
    'tokenweir',
  ]);

  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  expect(await page.getByRole('button').textContent()).toBe('Resume');

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: 'dark' });
  await page.setViewportSize({ width: 360, height: 740 });
  expect(await background()).not.toBe(light);
  expect([await page.evaluate(() => document.documentElement.scrollWidth), problems]).toEqual([360, []]);
});
