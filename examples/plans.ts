// A multi-tenant API with plans, lists of models, monthly budgets that outlast restarts, a billing feed and e-mail alerts.
// Try it with `authorization: Bearer demo-free` or `Bearer demo-pro`.
import express, { type Response } from 'express';
import { createTransport } from 'nodemailer';
import OpenAI from 'openai';
import { type Caller, createLimiter, fileStore, type Priority } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';
import { sendAlerts } from 'tokenweir/monitor';
import { announce, host, port, provider } from './support/environment.js';

interface Plan {
  tokens: number;
  usd: number;
  models: string[];
  priority: Priority;
}

const plans = new Map<unknown, Plan>([
  ['free', { tokens: 10_000, usd: 0.1, models: ['gpt-4.1*'], priority: 'low' }],
  ['pro', { tokens: 200_000, usd: 50, models: ['*'], priority: 'normal' }],
]);
// A tenant whose plan is missing or misspelt gets nothing.
const NO_PLAN: Plan = { tokens: 0, usd: 0, models: [], priority: 'low' };

interface Tenant {
  id: string;
  plan: string;
}

const tenantsByApiKey = new Map<string | undefined, Tenant>([
  ['Bearer demo-free', { id: 'tenant-1', plan: 'free' }],
  ['Bearer demo-pro', { id: 'tenant-2', plan: 'pro' }],
]);

const planOf = ({ labels }: Caller): Plan => plans.get(labels.plan) ?? NO_PLAN;
const tenantOf = (res: Response | undefined): Tenant => res?.locals.tenant;

const limiter = createLimiter({
  store: fileStore(process.env.STATE_FILE ?? '.cache/plans.state'),
  limits: [
    { name: 'models', models: (call) => planOf(call).models },
    { name: 'rate', tokens: (call) => planOf(call).tokens },
    { name: 'budget', usd: (call) => planOf(call).usd, per: 'month', timeZone: 'Europe/London' },
    { name: 'company', by: 'all', usd: 1000, per: 'month' },
  ],
});

limiter.on('settle', ({ id, key, usd, replaces }) => console.log('bill', id, key, usd - (replaces?.usd ?? 0)));

// Without an SMTP_URL, the mail is only built.
const mail = process.env.SMTP_URL ? createTransport(process.env.SMTP_URL) : createTransport({ jsonTransport: true });
sendAlerts(limiter, [
  ({ message }) => console.log(message),
  ({ message }) =>
    mail.sendMail({ from: 'limits@example.com', to: 'ops@example.com', subject: 'Budget alert', text: message }),
]);

const openai = new OpenAI(provider);
const app = express();

app.use((req, res, next) => {
  res.locals.tenant = tenantsByApiKey.get(req.headers.authorization);
  if (res.locals.tenant) next();
  else res.status(401).json({ error: { message: 'Unknown API key.' } });
});
app.use(express.json({ limit: '10mb' }));
app.use(
  '/v1',
  rateLimit({
    limiter,
    key: (req) => tenantOf(req.res).id,
    labels: (req) => ({ plan: tenantOf(req.res).plan }),
    priority: (req) => plans.get(tenantOf(req.res).plan)?.priority,
  }),
);

app.post('/v1/chat/completions', async (req, res) => {
  res.json(await openai.chat.completions.create({ ...req.body, stream: false }, { signal: req.tokenweir.signal }));
});

app.get('/usage', async (_req, res) => {
  const { id, plan } = tenantOf(res);
  res.json((await limiter.remaining({ key: id, labels: { plan } })).filter(({ limit }) => limit !== 'company'));
});

const server = app.listen(port, host, () => announce(server.address()));
