import { randomUUID } from 'node:crypto';
import type { SettleEvent } from './events.js';
import type { Reservation } from './lease.js';
import { inOwnUnits } from './limits/options.js';
import { type PricedCall, totalOf } from './usage.js';

const ID_START = `${randomUUID()}-`;
let count = 0;

/** What a billing system is told of `calls`. Nothing was reserved for late ones, which came after the lease had ended. */
export function settleEvent(
  { engine, covers, ticket }: Reservation,
  calls: readonly PricedCall[],
  replaces: SettleEvent | undefined,
  isLate: boolean,
): SettleEvent {
  const { key, labels, model } = covers[covers.length - 1]!.caller;
  const usage = totalOf(calls);
  const cost = calls.reduce((sum, call) => sum + call.cost, 0);
  return {
    id: ID_START + ++count,
    at: new Date(engine.clock.now()),
    key,
    model: usage.model ?? model,
    labels,
    usage,
    usd: inOwnUnits('usd', cost),
    calls: calls.map(({ usage, cost }) => ({ model: usage.model ?? model, usage, usd: inOwnUnits('usd', cost) })),
    source: calls.some(({ source }) => source === 'estimated') ? 'estimated' : 'reported',
    estimate: { inputTokens: isLate ? 0 : ticket.inputTokens, outputTokens: isLate ? 0 : ticket.outputTokens },
    replaces,
  };
}
