import { type MaybePromise, then } from '@tokenweir/common';
import { book, type Claim, closeOut, type Draw } from './claim.js';
import type { Engine } from './engine.js';
import { refuseAsShort, refuseIfTooLarge } from './refusal.js';
import { type Cover, Ticket } from './ticket.js';
import { measure, type PricedCall } from './usage.js';

/** An admitted call's trial against shadow limits. Each is tried alone, and the call waits for none of them. */
export class Shadow {
  readonly #engine: Engine;
  /** Each resolves to its claim if that was taken. */
  readonly #trials: MaybePromise<Claim | undefined>[] = [];

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  try(admitted: Ticket, covers: readonly Cover[]): void {
    const now = this.#engine.clock.now();
    try {
      const ticket = new Ticket(
        { ...admitted.size, priority: admitted.priority },
        covers,
        now,
        now,
        this.#engine,
        'shadow',
      );
      for (const claim of ticket.claims) this.#trials.push(this.#tryClaim(ticket, claim));
    } catch (cause) {
      this.#engine.events.warn({
        code: 'shadow_failed',
        message: `A shadow limit could not be tried. ${cause}`,
        cause,
      });
    }
  }

  /** With no `calls`, the call never ran. */
  end(calls: readonly PricedCall[] | undefined): void {
    function due(draw: Draw, claim: Claim): number {
      if (calls === undefined) return 0;
      return draw.quota.unit === 'requests' ? 1 : calls.reduce((sum, call) => sum + measure(call, draw, claim), 0);
    }
    for (const trial of this.#trials) {
      then(trial, (claim) => {
        if (!claim) return;
        closeOut([claim], due);
        this.#engine.queue.apply([claim]);
      });
    }
  }

  #tryClaim(ticket: Ticket, claim: Claim): MaybePromise<Claim | undefined> {
    const tooLarge = refuseIfTooLarge([claim]);
    return then(tooLarge ? 'short' : this.#engine.store.reserve([claim], ticket.arrivedAt), (outcome) => {
      if (outcome === 'short')
        this.#engine.announceRefusal(ticket, tooLarge ?? refuseAsShort([claim], () => undefined), true);
      if (outcome !== 'taken') return undefined;
      book([claim]);
      return claim;
    });
  }
}
