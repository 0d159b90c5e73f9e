// Sends the ledger's feed to a Stripe meter that sums its events. Give that meter a price of $0.000001 a unit.
import type { PGlite } from '@electric-sql/pglite';
import type Stripe from 'stripe';
import type { Entry, Ledger } from 'tokenweir/ledger';

const EVENT_NAME = 'llm_microdollars';
/** Stripe takes no event that is over 35 days old. */
const MAX_AGE_MS = 34 * 86_400_000;

/** Sends every row that has not been sent yet. If it fails, the next run carries on. */
export async function sendToStripe(book: Ledger, db: PGlite, stripe: Stripe): Promise<void> {
  await db.exec('create table if not exists feed_cursors (reader text primary key, cursor text not null)');
  const saved = await db.query<{ cursor: string }>(`select cursor from feed_cursors where reader = 'stripe'`);
  let after = saved.rows[0]?.cursor;
  for (;;) {
    const { rows, cursor } = await book.feed({ after, top: 100 });
    if (rows.length === 0) return;
    for (const row of rows) await send(row, stripe);
    await db.query(`insert into feed_cursors values ('stripe', $1) on conflict (reader) do update set cursor = $1`, [
      cursor,
    ]);
    after = cursor;
  }
}

async function send({ id, at, correctedAt, labels, charges }: Entry, stripe: Stripe): Promise<void> {
  // A row that takes a charge back is negative, and has to round as that charge did.
  const usd = charges.plan ?? 0;
  const value = Math.sign(usd) * Math.round(Math.abs(usd) * 1e6);
  if (labels.plan !== 'metered' || value === 0) return;
  // The invoice for a call may have gone out by the time of its correction, which therefore goes on the next one.
  const time = Math.max((correctedAt ?? at).getTime(), Date.now() - MAX_AGE_MS);
  try {
    await stripe.billing.meterEvents.create({
      event_name: EVENT_NAME,
      identifier: id,
      timestamp: Math.floor(time / 1000),
      payload: { stripe_customer_id: String(labels.team), value: String(value) },
    });
  } catch (error) {
    // After a failure a page is sent again, and Stripe refuses the events that it has had in the last day.
    if (!(error instanceof stripe.errors.StripeInvalidRequestError && /already exists/.test(error.message)))
      throw error;
  }
}
