import type { Ticket } from '../admission/ticket.js';
import type { LimitEntry, MeterStatus } from '../meters/entry.js';
import { type Flow, type Waiter, WaitQueue } from './wait-queue.js';

/** The wait queues that exist now, by limit and scope, and the moves of flows between them. */
export class WaitQueues {
  size = 0;
  /** The queues whose first waiter is worth trying. */
  readonly due: WaitQueue[] = [];
  readonly #byLimit: Map<string, WaitQueue>[] = [];

  find({ limit, scope }: LimitEntry): WaitQueue | undefined {
    return this.#byLimit[limit.id]?.get(scope);
  }

  close(queue: WaitQueue): void {
    const byScope = this.#byLimit[queue.limit.id];
    if (byScope?.get(queue.scope) !== queue) return;
    byScope.delete(queue.scope);
    this.size--;
  }

  /** Of the ticket's entries that have to wait behind others, the one whose limit is shared least widely. */
  blocked(ticket: Ticket, waiter?: Waiter): LimitEntry | undefined {
    if (this.size === 0) return undefined;
    let narrowest: LimitEntry | undefined;
    for (const entry of ticket.entries) {
      if (narrowest && narrowest.limit.reach <= entry.limit.reach) continue;
      if (this.find(entry)?.blocks(entry, ticket, waiter)) narrowest = entry;
    }
    return narrowest;
  }

  /** Counts a waiter that has just been added to `flow`. A new flow joins the queue of its bottleneck. */
  join(waiter: Waiter, flow: Flow, meters: readonly MeterStatus[], blocked: LimitEntry | undefined): void {
    if (flow.size === 1) {
      this.#enqueue(flow, bottleneck(meters, blocked), meters);
      return;
    }
    const fairQueue = flow.queue.fairQueue(waiter.ticket.rank);
    fairQueue.size++;
    fairQueue.cost += waiter.cost;
    flow.queue.lastDeadline = Math.max(flow.queue.lastDeadline, waiter.ticket.deadline);
  }

  /** Stops counting a waiter that has just been taken out of `flow`. */
  leave(waiter: Waiter, flow: Flow, wasFirst: boolean, wasServed: boolean): void {
    const { rank } = waiter.ticket;
    const fairQueue = flow.queue.fairQueue(rank);
    fairQueue.size--;
    fairQueue.cost -= waiter.cost;
    if (wasFirst) fairQueue.advance(flow, waiter, wasServed);
    if (wasServed && waiter.passed) {
      // It has used its turn in the queues that it passed, too.
      for (const queue of new Set(waiter.passed)) {
        if (queue !== flow.queue) queue.fairQueue(rank).charge(flow.backlog.key, waiter.turnLength);
      }
    }
    this.#removePlaceholders(waiter);
  }

  /** Moves the flow that `waiter` leads to the queue for `entry`. */
  move(waiter: Waiter, entry: LimitEntry, meters: readonly MeterStatus[]): void {
    const flow = waiter.flow!;
    flow.queue.fairQueue(waiter.ticket.rank).leave(flow);
    const passed = waiter.passed ?? [];
    waiter.isStarving ||= passed.some((queue) => queue.isFor(entry));
    // A queue that has closed and opened again is dropped here, so that the list stays short.
    waiter.passed = [...passed.filter((queue) => !queue.isFor(entry) || queue === this.find(entry)), flow.queue];
    this.#removePlaceholders(waiter);
    const target = this.#open(entry);
    for (const other of waiter.isStarving ? waiter.ticket.entries : []) {
      const keepsPlace = other.limit.reach <= entry.limit.reach && waiter.passed.some((queue) => queue.isFor(other));
      if (!keepsPlace || target.isFor(other)) continue;
      const { placeholders } = this.#open(other);
      if (!placeholders.includes(waiter)) placeholders.push(waiter);
    }
    this.#enqueue(flow, entry, meters);
  }

  /** Has the first waiter of `queue` tried again. */
  wake(queue: WaitQueue | undefined): void {
    if (queue?.state === 'idle') {
      queue.state = 'due';
      this.due.push(queue);
    } else if (queue?.state === 'asking') {
      queue.state = 'outdated';
    }
  }

  #open(entry: LimitEntry): WaitQueue {
    let queue = this.find(entry);
    if (!queue) {
      queue = new WaitQueue(entry);
      const byScope = this.#byLimit[entry.limit.id] ?? new Map<string, WaitQueue>();
      this.#byLimit[entry.limit.id] = byScope.set(entry.scope, queue);
      this.size++;
    }
    return queue;
  }

  #enqueue(flow: Flow, entry: LimitEntry, meters: readonly MeterStatus[]): void {
    const queue = this.#open(entry);
    flow.queue = queue;
    queue.noteShortages(meters);
    queue.lastDeadline = Math.max(queue.lastDeadline, flow.last!.ticket.deadline);
    queue.fairQueue(flow.backlog.rank).join(flow);
    if (queue.first === flow.first) this.wake(queue);
  }

  #removePlaceholders(waiter: Waiter): void {
    if (!waiter.isStarving) return;
    for (const entry of waiter.ticket.entries) {
      const queue = this.find(entry);
      if (!queue?.placeholders.includes(waiter)) continue;
      queue.placeholders.splice(queue.placeholders.indexOf(waiter), 1);
      this.wake(queue);
    }
  }
}

/**
 * The entry in whose queue a request should wait: the least widely shared one that is `blocked` or short. Among equals
 * it is the blocked one, or else the one with the longest wait.
 */
export function bottleneck(meters: readonly MeterStatus[], blocked: LimitEntry | undefined): LimitEntry {
  let chosen = blocked;
  let chosenWaitMs = Infinity;
  for (const { entry, waitMs } of meters) {
    if (waitMs === 0) continue;
    const isNarrower = !chosen || entry.limit.reach < chosen.limit.reach;
    if (!isNarrower && (entry.limit.reach > chosen!.limit.reach || waitMs <= chosenWaitMs)) continue;
    chosen = entry;
    chosenWaitMs = waitMs;
  }
  return chosen ?? meters[0]!.entry;
}
