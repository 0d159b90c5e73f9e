// A small paid product: a free tier, a plan that renews on its anniversary, a top-up webhook and a usage page.
// Its customers send `authorization: Bearer demo-free`, `Bearer demo-pro` or `Bearer demo-prepaid`.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { PGlite } from '@electric-sql/pglite';
import express, { type Request } from 'express';
import { Webhook } from 'standardwebhooks';
import { type Call, createLimiter, fileStore } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { ledger } from 'tokenweir/ledger';
import { createUpstream } from 'tokenweir/upstream';
import { announce, host, port, provider } from './support/environment.js';

const { DATA_FOLDER = '.cache/credits', WEBHOOK_SECRET = btoa('a secret for this example only') } = process.env;
const MARKUP = 1.5;

interface Customer {
  id: string;
  /** It is also the name of the limit that the customer is under. */
  plan: 'free' | 'pro' | 'prepaid';
  subscribedAt?: string;
}

const customersByApiKey = new Map<string | undefined, Customer>([
  ['Bearer demo-free', { id: 'customer-1', plan: 'free' }],
  ['Bearer demo-pro', { id: 'customer-2', plan: 'pro', subscribedAt: '2026-10-31' }],
  ['Bearer demo-prepaid', { id: 'customer-3', plan: 'prepaid' }],
]);

const customerOf = (req: Request): Customer => customersByApiKey.get(req.headers.authorization)!;
const callOf = ({ id, plan, subscribedAt }: Customer): Call => ({ key: id, labels: { plan, subscribedAt } });

mkdirSync(DATA_FOLDER, { recursive: true });
const limiter = createLimiter({
  store: fileStore(join(DATA_FOLDER, 'limits.state')),
  limits: [
    { name: 'free', when: { plan: 'free' }, usd: 0.1, per: 'month', markup: MARKUP },
    {
      name: 'pro',
      when: { plan: 'pro' },
      usd: 20,
      per: 'month',
      anchor: ({ labels }) => labels.subscribedAt,
      markup: MARKUP,
    },
    { name: 'prepaid', when: { plan: 'prepaid' }, usd: 0, per: 'lifetime', markup: MARKUP },
    { name: 'company', by: 'all', usd: 1000, per: 'month' },
  ],
});
const db = new PGlite(join(DATA_FOLDER, 'ledger'));
const spend = ledger(limiter, { db, spool: join(DATA_FOLDER, 'spool') });

const app = express();

// If `grant` rejects, the answer is an error, and the payment provider sends the webhook again.
app.post('/webhooks/payments', express.raw({ type: '*/*' }), async (req, res) => {
  let payment: { id: string; customer: string; cents: number };
  try {
    payment = new Webhook(WEBHOOK_SECRET).verify(
      req.body as Buffer,
      req.headers as Record<string, string>,
    ) as typeof payment;
  } catch {
    return void res.sendStatus(401);
  }
  const customer = [...customersByApiKey.values()].find(({ id }) => id === payment.customer);
  if (!customer) return void res.sendStatus(404);
  const granted = await limiter.grant(callOf(customer), {
    limit: customer.plan,
    id: payment.id,
    usd: payment.cents / 100,
  });
  res.json({ granted });
});

app.use((req, res, next) => {
  if (customerOf(req)) next();
  else res.status(401).json({ error: { message: 'Unknown API key.' } });
});

app.use(
  '/v1',
  rateLimit({
    limiter,
    key: (req) => customerOf(req).id,
    labels: (req) => callOf(customerOf(req)).labels,
    usdHeaders: true,
  }),
  createUpstream({ targets: [{ name: 'provider', ...provider }] }).proxy(),
);

app.get('/usage', async (req, res) => {
  const customer = customerOf(req);
  const meters = await limiter.meters(callOf(customer));
  const { capacity, used, held, remaining, resetsAt } = meters.find(({ limit }) => limit === customer.plan)!;
  const days = await spend.query({
    from: new Date(Date.now() - 30 * 86_400_000),
    where: { key: customer.id },
    by: 'day',
  });
  // The ledger is at cost, and the customer sees its price.
  const history = days.map(({ day, calls, usd }) => ({ day, calls, usd: usd * MARKUP }));
  res.json({ plan: customer.plan, capacity, used, held, remaining, renewsAt: resetsAt, history });
});

const server = app.listen(port, host, () => announce(server.address()));

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, async () => {
    server.close();
    await limiter.close({ drain: '20s' });
    await spend.close();
    await db.close();
    process.exit();
  });
}
