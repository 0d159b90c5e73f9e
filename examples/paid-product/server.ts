// A small paid product: plans for teams, caps for their members, credit bought through Stripe, and a usage page.
// Its customers send `authorization: Bearer demo-pro`. The other keys are in customers.ts.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { PGlite } from '@electric-sql/pglite';
import express, { type Request } from 'express';
import Stripe from 'stripe';
import { createLimiter, fileStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { ledger } from 'tokenweir/ledger';
import { createUpstream } from 'tokenweir/upstream';
import { announce, host, port, provider } from '../support/environment.js';
import { allowances, caps, labelsOf, type Member, membersByApiKey, teams } from './customers.js';
import { sendToStripe } from './stripe-meter.js';

const { DATA_FOLDER = '.cache/paid-product', STRIPE_KEY, STRIPE_PORT, FEED_EVERY_MS = '60000' } = process.env;
const { STRIPE_WEBHOOK_SECRET = 'a secret for this example only' } = process.env;
const MARKUP = 1.5;

mkdirSync(DATA_FOLDER, { recursive: true });
const limiter = createLimiter({
  store: fileStore(join(DATA_FOLDER, 'limits.state')),
  limits: [
    {
      name: 'plan',
      by: 'team',
      // A team with no known plan has only the credit that it has bought.
      usd: ({ labels }) => allowances.get(labels.plan) ?? 0,
      per: 'month',
      anchor: ({ labels }) => labels.subscribedAt,
      markup: MARKUP,
    },
    {
      name: 'member',
      usd: ({ key }) => caps.get(key) ?? 0,
      per: 'month',
      anchor: ({ labels }) => labels.subscribedAt,
      markup: MARKUP,
    },
    { name: 'company', by: 'all', usd: 1000, per: 'month' },
  ],
});
const db = new PGlite(join(DATA_FOLDER, 'ledger'));
const book = ledger(limiter, { db, spool: join(DATA_FOLDER, 'spool') });

const memberOf = (req: Request): Member => membersByApiKey.get(req.headers.authorization)!;
const app = express();

// If `grant` or `revoke` rejects, the answer is an error, and Stripe sends the webhook again.
app.post('/webhooks/stripe', express.raw({ type: '*/*' }), async (req, res) => {
  let event: Stripe.Event;
  try {
    event = Stripe.webhooks.constructEvent(req.body as Buffer, req.headers['stripe-signature']!, STRIPE_WEBHOOK_SECRET);
  } catch {
    return void res.sendStatus(401);
  }
  if (event.type !== 'checkout.session.completed' && event.type !== 'charge.refunded') return void res.json({});
  const { customer, payment_intent: payment } = event.data.object;
  const team = teams.find(({ id }) => id === customer);
  // A checkout for a subscription has no payment of its own.
  if (!team || typeof payment !== 'string') return void res.json({});

  const call = { labels: labelsOf(team) };
  if (event.type === 'charge.refunded') {
    // This product refunds only the unused part of a payment, so any refund ends its credit.
    res.json({ revoked: await limiter.revoke(call, { limit: 'plan', id: payment }) });
  } else if (event.data.object.payment_status !== 'paid') {
    res.json({});
  } else {
    const usd = event.data.object.amount_subtotal! / 100;
    res.json({ granted: await limiter.grant(call, { limit: 'plan', id: payment, usd, until: 'never' }) });
  }
});

app.use((req, res, next) => {
  if (memberOf(req)) next();
  else res.status(401).json({ error: { message: 'Unknown API key.' } });
});

app.use(
  '/v1',
  rateLimit({ limiter, key: (req) => memberOf(req).id, labels: (req) => labelsOf(memberOf(req).team) }),
  createUpstream({ targets: [{ name: 'provider', ...provider }] }).proxy(),
);

app.get('/usage', async (req, res) => {
  const { id, team } = memberOf(req);
  const rows = await limiter.remaining({ key: id, labels: labelsOf(team) });
  const { used, remaining, credit, resetsAt } = rows.find(({ limit }) => limit === 'plan')!;
  const days = await book.query({
    from: new Date(Date.now() - 30 * 86_400_000),
    where: { labels: { team: team.id } },
    by: ['day', 'key'],
    limit: 'plan',
  });
  const history = days.map(({ day, key, calls, usd }) => ({ day, member: key, calls, usd }));
  res.json({ plan: team.plan, used, remaining, credit, renewsAt: resetsAt, history });
});

const server = app.listen(port, host, () => announce(server.address()));

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, async () => {
    server.close();
    await limiter.close({ drain: '20s' });
    await book.close();
    await db.close();
    process.exit();
  });
}

if (STRIPE_KEY) {
  // `STRIPE_PORT` is for a stand-in on this machine, such as stripe-mock.
  const stripe = new Stripe(STRIPE_KEY, STRIPE_PORT ? { protocol: 'http', host, port: STRIPE_PORT } : {});
  for (;;) {
    await sendToStripe(book, db, stripe).catch((error) => console.error('Could not send usage to Stripe.', error));
    await sleep(Number(FEED_EVERY_MS));
  }
}
