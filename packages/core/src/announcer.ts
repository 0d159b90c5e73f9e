import type { Ticket } from './admission/ticket.js';
import type { CallEvent, Events } from './events.js';
import type { Refusal } from './refusal.js';
import type { Secrets } from './secrets.js';

/** Counts the limiter's decisions, and tells its listeners of them. */
export class Announcer {
  admitted = 0;
  refused = 0;
  /** The sum over all admitted calls. */
  waitedMs = 0;
  readonly events: Events;
  readonly secrets: Secrets;

  constructor(events: Events, secrets: Secrets) {
    this.events = events;
    this.secrets = secrets;
  }

  admission(ticket: Ticket): void {
    this.admitted++;
    this.waitedMs += ticket.waitedMs;
    if (this.events.listeners.admit.length > 0) this.events.emit('admit', this.#describe(ticket));
  }

  /** Gives the ticket's refusal. */
  refusal(ticket: Ticket): Refusal {
    this.refused++;
    this.#tellRefusal(ticket, false);
    return ticket.refusal!;
  }

  /** The call has gone ahead, so this is not counted. */
  shadowRefusal(ticket: Ticket): void {
    this.#tellRefusal(ticket, true);
  }

  #tellRefusal(ticket: Ticket, shadow: boolean): void {
    if (this.events.listeners.refuse.length === 0) return;
    const { code, status, limit, retryAfterMs } = ticket.refusal!;
    this.events.emit('refuse', { ...this.#describe(ticket), code, status, limit, retryAfterMs, shadow });
  }

  #describe({ call, waitedMs, hasQueued, isRepeat }: Ticket): CallEvent {
    const { key, model, labels } = this.secrets.shown(call.caller);
    const { priority, inputTokens } = call;
    return { key, model, labels, priority, inputTokens, waitedMs, queued: hasQueued, repeat: isRepeat };
  }
}
