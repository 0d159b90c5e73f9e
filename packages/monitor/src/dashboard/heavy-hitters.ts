import { setImmediate as nextTurn } from 'node:timers/promises';
import { nameOf, shorten } from '@tokenweir/common';
import { Activity, type Totals, totalsOf } from './activity.js';
import { HISTORY_SECONDS } from './timeline.js';

export const SLOT_SECONDS = 10;
/** A summary has at most this many names. When it is full, a quarter stay for their requests and a quarter for their tokens. */
const CAPACITY = 2048;
const KEPT = CAPACITY / 4;
/** The top list has this many names for their tokens, and up to this many more for their requests. */
const TOP_BY_TOKENS = 10;
const TOP_BY_REQUESTS = 5;

class Counter extends Activity {
  requestWeight = 0;
  tokenWeight = 0;
}

/**
 * A Misra-Gries summary with weights, and with two of them: a flood may be of small requests or of large ones. When it is
 * full, the 512th largest weight is taken off every counter, and those with nothing left go. That takes 512 times as much off
 * the total, so no name is undercounted by more than 1/512 of it.
 */
class Summary {
  readonly slot: number;
  counters: Map<string, Counter> = new Map();
  isExact = true;

  constructor(slot: number) {
    this.slot = slot;
  }

  counterOf(name: string): Counter {
    let counter = this.counters.get(nameOf(name));
    if (counter) return counter;
    if (this.counters.size >= CAPACITY) this.#purge();
    counter = new Counter();
    this.counters.set(shorten(name), counter);
    return counter;
  }

  #purge(): void {
    const [requests, tokens] = [new Float64Array(CAPACITY), new Float64Array(CAPACITY)];
    let index = 0;
    for (const { requestWeight, tokenWeight } of this.counters.values()) {
      requests[index] = requestWeight;
      tokens[index++] = tokenWeight;
    }
    const [requestCut, tokenCut] = [requests.sort()[CAPACITY - KEPT]!, tokens.sort()[CAPACITY - KEPT]!];
    const kept = new Map<string, Counter>();
    this.counters.forEach((counter, name) => {
      counter.requestWeight = Math.max(counter.requestWeight - requestCut, 0);
      counter.tokenWeight = Math.max(counter.tokenWeight - tokenCut, 0);
      if (counter.requestWeight + counter.tokenWeight > 0) kept.set(name, counter);
    });
    this.counters = kept;
    this.isExact = false;
  }
}

export interface Top {
  readonly rows: [name: string, totals: Totals][];
  /** Otherwise there were too many names to count them all, and the figures may be a little low. */
  readonly isExact: boolean;
}

/** Finds the heaviest of any number of names in the last five minutes, in bounded memory. */
export class HeavyHitters {
  /** Oldest first, with gaps where nothing happened. */
  #summaries: Summary[] = [];

  /** Adds to a name's weights, and gives its activity for the caller to update. `second` is since 1970. */
  count(name: string, requests: number, tokens: number, second: number): Activity {
    const slot = Math.floor(second / SLOT_SECONDS);
    let summary = this.#summaries[this.#summaries.length - 1];
    if (!summary || summary.slot < slot) {
      summary = new Summary(slot);
      this.#summaries = [...this.#recent(second), summary];
    }
    const counter = summary.counterOf(name);
    counter.requestWeight += requests;
    counter.tokenWeight += tokens;
    return counter;
  }

  totalsOf(name: string, second: number): Totals {
    return totalsOf(this.#recent(second).flatMap(({ counters }) => counters.get(nameOf(name)) ?? []));
  }

  /** The tokens that a name has been charged, by slot. */
  tokensOf(name: string): Map<number, number> {
    return new Map(this.#summaries.map(({ slot, counters }) => [slot, counters.get(name)?.tokens ?? 0]));
  }

  async top(second: number): Promise<Top> {
    const summaries = this.#recent(second);
    const [byTokens, byRequests] = [new Map<string, number>(), new Map<string, number>()];
    for (const { counters } of summaries) {
      for (const [name, { tokenWeight, requestWeight }] of counters) {
        if (tokenWeight > 0) byTokens.set(name, (byTokens.get(name) ?? 0) + tokenWeight);
        if (requestWeight > 0) byRequests.set(name, (byRequests.get(name) ?? 0) + requestWeight);
      }
      await nextTurn();
    }
    const heaviest = largest(byTokens, TOP_BY_TOKENS);
    // Under a limit on requests alone, no name has any tokens.
    const busiest = largest(byRequests, TOP_BY_REQUESTS + TOP_BY_TOKENS - heaviest.length);
    return {
      rows: [...new Set([...heaviest, ...busiest])].map((name) => [name, this.totalsOf(name, second)]),
      isExact: summaries.every(({ isExact }) => isExact),
    };
  }

  #recent(second: number): Summary[] {
    return this.#summaries.filter(({ slot }) => (slot + 1) * SLOT_SECONDS > second - HISTORY_SECONDS + 1);
  }
}

function largest(weights: ReadonlyMap<string, number>, count: number): string[] {
  let top: [name: string, weight: number][] = [];
  weights.forEach((weight, name) => {
    if (top.length === count && weight <= top[count - 1]![1]) return;
    top = [...top, [name, weight] as [string, number]].sort(([, one], [, other]) => other - one).slice(0, count);
  });
  return top.map(([name]) => name);
}
