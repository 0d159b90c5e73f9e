// The demo's tenants, and a month of spend for them to start from.
import { createLimiter, type Limiter } from 'tokenweir';
import { type LedgerOptions, ledger } from 'tokenweir/ledger';

export interface Tenant {
  readonly key: string;
  readonly labels: { readonly team: string; readonly plan: 'free' | 'pro' };
}

const DAY_MS = 86_400_000;
const TEAMS = ['search', 'support', 'sales', 'research', 'docs', 'mobile'];
const MODELS = ['gpt-4.1-mini', 'gpt-4.1', 'gpt-4.1-mini', 'claude-sonnet-4-5'];

export const tenants: Tenant[] = Array.from({ length: 600 }, (_, index) => ({
  key: `tenant-${index + 1}`,
  labels: { team: TEAMS[index % TEAMS.length]!, plan: index % 5 < 2 ? 'pro' : 'free' },
}));

/** Early tenants come up far more often than late ones. */
export function anyTenant(): Tenant {
  return tenants[Math.floor(tenants.length * Math.random() ** 3)]!;
}

/** Writes simulated calls for the last 30 days to the ledger, and charges this month's to the limiter. */
export async function seedHistory(limiter: Limiter, db: LedgerOptions['db']): Promise<void> {
  let time = Date.now() - 30 * DAY_MS;
  const past = createLimiter({ limits: [], clock: { now: () => time, setTimer: limiter.clock.setTimer } });
  const book = ledger(past, { db });
  const month = new Date().getUTCMonth();
  past.on('settle', async ({ key, labels, usd, at }) => {
    const [plan] = (await limiter.remaining({ key, labels })).filter(({ limit }) => limit === 'plan');
    if (at.getUTCMonth() === month) await limiter.adjust({ key, labels }, { usd: Math.min(usd, plan!.remaining) });
  });

  for (let day = 0; day < 30; day++) {
    const isWeekend = new Date(time).getUTCDay() % 6 === 0;
    const calls = Math.round((150 + 5 * day) * (isWeekend ? 0.4 : 1));
    for (let call = 0; call < calls; call++) {
      const lease = await past.acquire({ ...anyTenant(), model: MODELS[call % MODELS.length] });
      lease.settle({ inputTokens: Math.round(150_000 * Math.random()), outputTokens: 4000 });
      time += Math.floor(DAY_MS / calls);
    }
  }
  await past.close();
  await book.flush();
  await book.close();
}
