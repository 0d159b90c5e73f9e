import http from 'node:http';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { PGlite } from '@electric-sql/pglite';
import Stripe from 'stripe';
import { createLimiter, memoryStore } from 'tokenweir';
import { ledger } from 'tokenweir/ledger';
import { expect, onTestFinished, test, vi } from 'vitest';
import { sendToStripe } from '../../examples/paid-product/stripe-meter.js';
import { chatRequest } from '../support/chat.js';
import { startExample } from '../support/processes.js';
import { host, send } from '../support/serve.js';
import { scratchFile } from '../support/stores.js';

/** A stand-in for Stripe's meter events. It keeps each identifier once, and fails while `isDown` says so. */
async function stripeStandIn() {
  const standIn = { events: new Map(), isDown: () => false };
  const server = http.createServer(async (req, res) => {
    const event = Object.fromEntries(new URLSearchParams(await text(req)));
    const fail = (status, type, message) =>
      res.writeHead(status, { 'stripe-should-retry': 'false' }).end(JSON.stringify({ error: { type, message } }));
    if (req.url !== '/v1/billing/meter_events') return fail(404, 'invalid_request_error', 'Unrecognized request URL.');
    if (standIn.isDown()) return fail(500, 'api_error', 'Something went wrong.');
    if (standIn.events.has(event.identifier))
      return fail(400, 'invalid_request_error', `An event already exists with identifier ${event.identifier}.`);
    standIn.events.set(event.identifier, event);
    res.end(JSON.stringify({ object: 'billing.meter_event', ...event }));
  });
  const valuesOf = (customer) =>
    [...standIn.events.values()]
      .filter((event) => event['payload[stripe_customer_id]'] === customer)
      .map((event) => Number(event['payload[value]']));
  return Object.assign(standIn, { port: new URL(await host(server)).port, valuesOf });
}

test('the paid product has plans, caps, credit from webhooks, a usage page and metered teams, through a restart', async () => {
  const standIn = await stripeStandIn();
  const env = {
    DATA_FOLDER: dirname(scratchFile()),
    STRIPE_WEBHOOK_SECRET: 'whsec_test',
    STRIPE_KEY: 'sk_test_0',
    STRIPE_PORT: standIn.port,
    FEED_EVERY_MS: '50',
  };
  let url;
  async function start() {
    const example = startExample('paid-product/server', env);
    url = (await example.printed(/Listening on (\S+)/))[1];
    // PGlite blocks the process while it starts, which could outlast a grant's wait.
    await usageOf('pro');
    return example;
  }
  const as = (member) => ({ headers: { authorization: `Bearer demo-${member}` } });
  const ask = async (member) => (await send(`${url}/v1/chat/completions`, chatRequest(), as(member)).whole()).status;
  const usageOf = async (member) => (await fetch(`${url}/usage`, as(member))).json();
  async function deliver(type, customer, secret = env.STRIPE_WEBHOOK_SECRET) {
    const object = { customer, payment_intent: 'pi_1', payment_status: 'paid', amount_subtotal: 500 };
    const payload = JSON.stringify({ object: 'event', type, data: { object } });
    const headers = { 'stripe-signature': Stripe.webhooks.generateTestHeaderString({ payload, secret }) };
    const response = await fetch(`${url}/webhooks/stripe`, {
      method: 'POST',
      headers: { ...headers, 'content-type': 'application/json' },
      body: payload,
    });
    return response.ok ? response.json() : response.status;
  }
  const pay = (customer, secret = undefined) => deliver('checkout.session.completed', customer, secret);

  const first = await start();
  const statuses = {};
  for (const member of ['pro', 'capped', 'lapsed', 'metered']) statuses[member] = await ask(member);
  expect(statuses).toEqual({ pro: 200, capped: 402, lapsed: 402, metered: 200 });
  expect(await pay('cus_lapsed', 'whsec_another')).toBe(401);
  for (const customer of ['cus_pro', 'cus_lapsed']) expect(await pay(customer)).toEqual({ granted: true });
  expect(await ask('lapsed')).toBe(200);
  await first.kill('SIGTERM');

  await start();
  expect(await pay('cus_lapsed')).toEqual({ granted: false });
  const [pro, lapsed] = [await usageOf('capped'), await usageOf('lapsed')];
  expect(pro).toMatchObject({ credit: 5, remaining: expect.closeTo(25 - pro.used, 9) });
  // A subscription from the 31st renews on the last day of every month.
  expect(new Date(Date.parse(pro.renewsAt) + 86_400_000).getUTCDate()).toBe(1);
  expect(lapsed.used).toBeGreaterThan(0);
  expect(lapsed.history).toMatchObject([{ member: 'member-3', calls: 1, usd: expect.closeTo(lapsed.used, 11) }]);
  expect(await deliver('charge.refunded', 'cus_lapsed')).toEqual({ revoked: expect.closeTo(5 - lapsed.used, 9) });
  expect(await ask('lapsed')).toBe(402);

  expect(await ask('metered')).toBe(200);
  await vi.waitFor(() => expect(standIn.events.size).toBe(2), { timeout: 20_000 });
  const billed = standIn.valuesOf('cus_metered').reduce((sum, value) => sum + value);
  expect(billed / 1e6).toBeCloseTo((await usageOf('metered')).used, 5);
}, 90_000);

test("its job sends each row to Stripe once, corrections and refunds too, though Stripe fails in a page's middle", async () => {
  const standIn = await stripeStandIn();
  const stripe = new Stripe('sk_test_0', { protocol: 'http', host: '127.0.0.1', port: standIn.port });
  const limiter = createLimiter({
    limits: [{ name: 'plan', by: 'team', usd: 100, per: 'month', markup: 1.5 }],
    store: memoryStore(),
    prices: { flat: { input: 1000, output: 1000 } },
  });
  const db = new PGlite();
  const book = ledger(limiter, { db, spool: scratchFile() });
  onTestFinished(async () => {
    await limiter.close();
    await book.close();
    await db.close();
  });
  const call = { key: 'a', model: 'flat', labels: { team: 'cus_a', plan: 'metered' } };

  const lease = await limiter.acquire({ ...call, inputTokens: 4000, maxOutputTokens: 0 });
  lease.settle();
  await sendToStripe(book, db, stripe);
  lease.add({ inputTokens: 2000, outputTokens: 0 });
  await limiter.adjust(call, { usd: -1 }, { limit: 'plan', id: 'goodwill' });
  standIn.isDown = () => standIn.events.size === 2;
  await expect(sendToStripe(book, db, stripe)).rejects.toThrow('Something went wrong');
  standIn.isDown = () => false;
  for (let run = 0; run < 2; run++) await sendToStripe(book, db, stripe);

  expect(standIn.valuesOf('cus_a').sort((a, b) => a - b)).toEqual([-6e6, -1e6, 3e6, 6e6]);
  expect(await limiter.remaining(call)).toMatchObject([{ used: 2 }]);
}, 60_000);
