import { andThen } from '@tokenweir/common';
import type { AdmissionRequest } from '../admission-request.js';
import type { Engine } from '../engine.js';
import type { Limit } from '../limits/limit.js';
import { refuseAsShort, refuseIfTooLarge } from '../refusal.js';
import type { Balance } from './balance.js';

/**
 * Tries an admitted call against each shadow limit by itself. The call waits for none of them. The balances are
 * suspended until their limit has admitted it, and from then on they are reconciled as a real limit's are.
 */
export function tryShadowLimits(
  engine: Engine,
  request: AdmissionRequest,
  balances: readonly Balance[],
  onAnswer: (limit: Limit, isAdmitted: boolean) => void,
): void {
  const now = engine.clock.now();
  for (const balance of balances) balance.isSuspended = true;
  for (const limit of new Set(balances.map(({ entry }) => entry.limit))) {
    const own = balances.filter(({ entry }) => entry.limit === limit);
    const entries = own.map(({ entry }) => entry);
    andThen(engine.store.askAsGiven('reserve', entries, now), ({ outcome, meters }) => {
      if (outcome === 'reserved') for (const [index, balance] of own.entries()) balance.open(meters[index]!, now);
      if (outcome === 'unreserved') {
        const refusal = refuseIfTooLarge(meters.map(({ entry }) => entry)) ?? refuseAsShort(meters);
        engine.announceRefusal(request.decided(refusal, meters, now), true);
      }
      onAnswer(limit, outcome === 'reserved');
    });
  }
}
