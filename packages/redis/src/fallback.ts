import { Claim, Draw, type Limit, MemoryStore, type Outcome, type StoreHost } from '@tokenweir/core/internal';

export type OnStoreError = 'fallback' | 'refuse' | 'allow';

/** Meters whose spend is kept for when the store is back. */
const MAX_OWED = 100_000;

/** The handle of a claim that was let through unchecked. */
const UNCHECKED = Symbol('unchecked');

const isBudget = ({ limit }: Claim): boolean => limit.period.kind === 'calendar' || limit.units.includes('usd');

/** Decides while the store is down, and keeps what was used meanwhile. A claim that it has taken has a `handle`. */
export class Fallback {
  readonly #mode: OnStoreError;
  readonly #host: StoreHost;
  readonly #local = new MemoryStore();
  /** One running total per limit and scope, with the time up to which it has drained. */
  readonly #owed = new Map<string, { readonly claim: Claim; at: number }>();

  constructor(mode: OnStoreError, host: StoreHost) {
    this.#mode = mode;
    this.#host = host;
    this.#local.open(host);
  }

  define(limits: readonly Limit[]): void {
    this.#local.define(limits);
  }

  reserve(claims: readonly Claim[], now: number): Outcome {
    let outcome: Outcome = 'taken';
    if (this.#mode === 'allow') {
      this.inspect(claims, now);
      for (const claim of claims) claim.handle = UNCHECKED;
    } else {
      outcome = this.#canDecide(claims) ? this.#local.reserve(claims, now) : 'unavailable';
    }
    if (outcome === 'taken') for (const claim of claims) this.owe(claim, now);
    return outcome;
  }

  inspect(claims: readonly Claim[], now: number): Outcome {
    return this.#mode === 'allow' || this.#canDecide(claims) ? this.#local.inspect(claims, now) : 'unavailable';
  }

  /** For a claim that it has taken. */
  apply(claim: Claim, now: number): void {
    if (claim.handle !== UNCHECKED) this.#local.apply([claim], now);
    this.owe(claim, now);
  }

  /** Adds the claim's charges to what the store has yet to be told. */
  owe(claim: Claim, now: number): void {
    const id = `${claim.limit.id} ${claim.scope}`;
    let owed = this.#owed.get(id);
    if (!owed && this.#owed.size >= MAX_OWED) {
      const message = `Redis has been down so long that the spend of over ${MAX_OWED} meters is waiting. Further meters' is lost.`;
      this.#host.warn({ code: 'store_backlog_full', message });
      return;
    }
    if (!owed) {
      owed = { claim: Object.assign(new Claim(claim.limit, claim.caller, [], claim.scope), { opens: 0 }), at: now };
      this.#owed.set(id, owed);
    }
    drain(owed, now);
    for (const { quota, charge } of claim.draws) {
      const total = owed.claim.drawOn(quota.unit);
      if (total) total.charge = Math.max(total.charge + charge, 0);
      else if (charge > 0) owed.claim.draws.push(new Draw(quota, charge, 0, 0));
    }
  }

  /** Hands over the totals that `isDeliverable`, and forgets them. */
  *collect(now: number, isDeliverable: (claim: Claim) => boolean): Generator<Claim> {
    for (const [id, owed] of this.#owed) {
      if (!isDeliverable(owed.claim)) continue;
      this.#owed.delete(id);
      drain(owed, now);
      if (owed.claim.draws.length > 0) yield owed.claim;
    }
  }

  close(): void {
    this.#local.close();
  }

  #canDecide(claims: readonly Claim[]): boolean {
    return this.#mode === 'fallback' && !claims.some(isBudget);
  }
}

/** What a rate would have given back by now is not owed, or a long outage would end in a long debt. */
function drain(owed: { readonly claim: Claim; at: number }, now: number): void {
  const elapsed = owed.claim.limit.period.kind === 'calendar' ? 0 : Math.max(now - owed.at, 0);
  // A sliding window gives nothing back early, so only what is past its size can have left it.
  const isSliding = owed.claim.limit.period.kind === 'sliding';
  for (const draw of owed.claim.draws) {
    draw.charge = Math.max(
      draw.charge - elapsed * draw.quota.rate,
      isSliding ? Math.min(draw.charge, draw.quota.size) : 0,
    );
  }
  owed.at = now;
}
