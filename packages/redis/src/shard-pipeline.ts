import { setImmediate as nextTurn } from 'node:timers/promises';
import { asDigest, within } from '@tokenweir/common';
import type { Amendment, AmendOutcome, Limit, LimitEntry, Reading, StoreHost, Turn } from '@tokenweir/core/store';
import { type Link, type LinkListener, TIMEOUT_STEPS } from '@tokenweir/remote';
import { type Answer, Batch, type Query } from './batch.js';
import type { RunScript } from './client.js';
import { Holder } from './holder.js';
import { Replication } from './replication.js';

/** Redis keeps this many replies for batches that may be sent again, so no more may be unanswered. */
const MAX_UNANSWERED = 32;
/** While the store is down, the oldest batch is sent again this many steps after it has failed. */
const RETRY_STEPS = 2;
/** An attempt that hangs may be in the client's own queue, so the next follows after a pause that grows to this. */
const MAX_RETRY_STEPS = 40;

export interface PipelineOptions extends LinkListener {
  readonly run: RunScript;
  readonly promptReplicas: (count: number) => void;
  readonly host: StoreHost;
  /** The start of every key, with its hash tag. */
  readonly keyStart: string;
  readonly timeoutMs: number;
  readonly leaseMs: number;
  readonly usesServerTime: boolean;
}

/**
 * This process's operations on one hash slot. Those of one tick go as one numbered batch, which is sent until it is
 * answered. The script applies each number once and in order, so nothing is lost or doubled however the connection fails.
 */
export class ShardPipeline implements Link {
  isDown = false;
  isClosed = false;
  /** Whether Redis's eviction policy would let it drop a budget. */
  evictsAnyKey = false;
  readonly #options: PipelineOptions;
  readonly #holder = new Holder();
  readonly #replication: Replication;
  readonly #ownKeys: string[];
  readonly #keyStarts = new WeakMap<Limit, string>();
  /** The batches that have not been sent, oldest first. The last is still being filled. */
  #unsent: Batch[] = [];
  /** The batches that have been sent and not answered, oldest first. A `Set` would keep answered ones alive. */
  readonly #unanswered: Batch[] = [];
  #sequence = 0;
  #isFlushDue = false;
  /** How many searches for accounts to move are being waited for. */
  #searches = 0;
  #watchdog: NodeJS.Timeout | undefined;
  #retryAtAge = 0;
  /** The server's clock less the limiter's. */
  #clockOffset = 0;
  #renewedAt = -Infinity;
  /** Whether Redis has lost data, and has yet to be told what this process holds. */
  #isOutOfStep = false;
  #cancelRenewal: (() => void) | undefined;
  #onIdle: (() => void) | undefined;

  constructor(options: PipelineOptions) {
    this.#options = options;
    this.#replication = new Replication(() => this.#checkReplicas(), options.promptReplicas);
    this.#ownKeys = [
      `${this.keyStart}receipts:${this.#holder.id}`,
      this.processesKey,
      `${this.keyStart}expiries`,
      `${this.keyStart}replicas`,
    ];
  }

  get keyStart(): string {
    return this.#options.keyStart;
  }

  get processesKey(): string {
    return `${this.keyStart}processes`;
  }

  get clock(): StoreHost['clock'] {
    return this.#options.host.clock;
  }

  get usesServerTime(): boolean {
    return this.#options.usesServerTime;
  }

  /** Batches that the store has yet to confirm. */
  get backlog(): number {
    return this.#unsent.length + this.#unanswered.length;
  }

  /** These resolve once the replicas have the amendments that have been answered so far. */
  get confirmations(): Promise<void>[] {
    return this.#replication.confirmations;
  }

  ask(action: Query['action'], entries: readonly LimitEntry[], rank = 0, turn?: Turn): Promise<Reading | undefined> {
    return new Promise((resolve) => this.#batch().addQuery({ action, entries, rank, turn, resolve }));
  }

  amend(amendment: Amendment): Promise<AmendOutcome> {
    const idsKey = this.grantsKeyOf(amendment.entries[0]!);
    return new Promise((resolve) => this.#batch().addAmendment({ amendment, idsKey, resolve }));
  }

  change(action: 'apply' | 'fill' | 'leaveQueue', entries: readonly LimitEntry[]): void {
    this.#batch().addChange(action, entries, this.#clockOffset);
  }

  /** Says whether Redis has all the operations so far. They take effect in order, so an empty question shows that. */
  async confirm(): Promise<boolean> {
    return !this.isDown && (this.backlog === 0 || (await this.ask('inspect', [])) !== undefined);
  }

  /** Until `end`, an operation on a hashed scope waits. The others wait with it, so that all keep their order. */
  async holdHashedScopes(end: Promise<void>): Promise<void> {
    this.#searches++;
    await end;
    this.#searches--;
    this.#flush();
  }

  /** Moves the accounts of these plain scopes to their hashed ones, ahead of all that has not been sent. */
  moveFirst(limit: Limit, scopes: readonly string[]): void {
    const later = this.#unsent.splice(0);
    for (const scope of scopes) this.#batch().addMove(limit, scope, limit.currentScope(scope));
    this.#unsent.push(...later);
  }

  async close(maxWaitMs: number): Promise<void> {
    const giveUpAt = performance.now() + maxWaitMs;
    while (this.backlog > 0 && performance.now() < giveUpAt) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, giveUpAt - performance.now());
        this.#onIdle = () => resolve(clearTimeout(timer));
      });
      // An answer may be a reservation that the closed limiter now releases.
      await nextTurn();
    }
    await within(giveUpAt - performance.now(), Promise.allSettled(this.confirmations), () => []);
    this.isClosed = true;
    this.#replication.close();
    this.#cancelRenewal?.();
    clearInterval(this.#watchdog);
    this.#giveUp();
    for (const { amendments } of [...this.#unanswered, ...this.#unsent]) {
      for (const { resolve } of amendments) resolve('unavailable');
    }
  }

  #checkReplicas(): void {
    this.#batch().checksReplicas = true;
  }

  /** While any reservation is open, the process keeps telling the store that it is alive. */
  #keepRenewing(): void {
    if (!this.#holder.holdsAnything || this.#cancelRenewal || this.isClosed) return;
    const renew = (): void => {
      this.#cancelRenewal = undefined;
      if (this.#holder.holdsAnything && !this.isDown) this.#batch();
      this.#keepRenewing();
    };
    this.#cancelRenewal = this.#options.host.clock.setTimer(renew, this.#options.leaseMs / 3, { background: true });
  }

  /**
   * Enters the open holds under a new id, ahead of all that has not been sent. What is left under the former id belongs
   * to calls whose settlements Redis has lost. That id is retired, so its slots are free and its money counts as spent.
   */
  #restoreHolds(): void {
    const later = this.#unsent.splice(0);
    const retiredId = this.#holder.id;
    for (const { entry, formerId } of this.#holder.startAfresh()) {
      this.#batch().addChange('restore', [this.#options.upToDate(entry)], 0, formerId);
    }
    this.#batch().addChange('retire', [], 0, retiredId);
    this.#unsent.push(...later);
    this.#renewedAt = -Infinity;
    this.#isOutOfStep = false;
  }

  #now(): number {
    return this.#options.host.clock.now() + this.#clockOffset;
  }

  readonly keyOf = ({ limit, scope }: Pick<LimitEntry, 'limit' | 'scope'>): string => {
    let start = this.#keyStarts.get(limit);
    if (start === undefined) {
      // The name is encoded, so that no name and scope can pass for another pair.
      start = `${this.#options.keyStart}limit:${encodeURIComponent(limit.name)}:`;
      this.#keyStarts.set(limit, start);
    }
    return start + scope;
  };

  grantsKeyOf({ limit, scope }: Pick<LimitEntry, 'limit' | 'scope'>): string {
    return `${this.keyStart}grants:${encodeURIComponent(limit.name)}:${asDigest(scope)}`;
  }

  #batch(): Batch {
    const time = this.#options.usesServerTime ? undefined : this.#now();
    let batch = this.#unsent[this.#unsent.length - 1];
    if (!batch || batch.isFull || batch.time !== time) {
      if (batch) this.#flush();
      batch = new Batch(time, this.keyOf);
      this.#unsent.push(batch);
    }
    if (!this.#isFlushDue) {
      this.#isFlushDue = true;
      setImmediate(() => {
        this.#isFlushDue = false;
        this.#flush();
      });
    }
    return batch;
  }

  #flush(): void {
    if (this.isDown) return;
    // The holds can be restored only once it is known what every batch under the former id has done.
    if (this.#isOutOfStep) return;
    if (this.#searches > 0 && this.#unsent.some(({ hasHashedScope }) => hasHashedScope)) return;
    const now = this.#now();
    const oldest = this.#unanswered[0];
    const room = MAX_UNANSWERED - (oldest ? this.#sequence - oldest.sequence + 1 : 0);
    for (const batch of this.#unsent.splice(0, room)) {
      batch.renews = Math.abs(now - this.#renewedAt) >= this.#options.leaseMs / 6;
      if (batch.renews) this.#renewedAt = now;
      batch.sequence = ++this.#sequence;
      batch.processId = String(this.#holder.id);
      this.#unanswered.push(batch);
      this.#send(batch);
    }
    if (!this.isClosed)
      this.#watchdog ??= setInterval(() => this.#check(), this.#options.timeoutMs / TIMEOUT_STEPS).unref();
  }

  #send(batch: Batch): void {
    const { run, leaseMs } = this.#options;
    // `request.lua` names these arguments.
    const head = [
      batch.processId,
      batch.sequence,
      this.#unanswered[0]!.sequence - 1,
      String.fromCharCode(65 + (batch.sequence % MAX_UNANSWERED)),
      leaseMs,
      batch.renews ? 'renew' : '',
      batch.checksReplicas ? 'check' : '',
      batch.time ?? '',
    ].map(String);
    const attempt = ++batch.attempts;
    run(
      [...this.#ownKeys, ...batch.keys],
      [...head, batch.limitsJson(this.#now()), batch.bytes, batch.amendmentsJson],
    ).then(
      (reply) => this.#receive(batch, reply),
      (error: unknown) => this.#fail(batch, attempt, error),
    );
  }

  #receive(batch: Batch, reply: unknown): void {
    if (!this.#unanswered.includes(batch)) return;
    this.#unanswered.splice(this.#unanswered.indexOf(batch), 1);
    const { host, onUp, onOrphan } = this.#options;
    const answer = batch.read(reply);
    this.#learn(batch, answer);
    this.#replication.learn(batch, answer);
    for (const other of this.#unanswered) other.age = 0;
    if (this.isDown) {
      this.isDown = false;
      for (const other of this.#unanswered) this.#send(other);
      this.#renewedAt = -Infinity;
      this.#batch();
      onUp();
    }
    if (this.#isOutOfStep && this.#unanswered.length === 0) this.#restoreHolds();
    if (this.#unsent.length > 0 && !this.#isFlushDue) this.#flush();
    for (const [index, { resolve }] of batch.queries.entries()) {
      const reading = answer.readings[index];
      if (resolve) resolve(reading);
      else if (reading?.outcome === 'reserved') onOrphan(reading);
    }
    for (const [index, { resolve }] of batch.amendments.entries())
      resolve(answer.amendOutcomes[index] ?? 'unavailable');
    if (answer.crossings.length > 0) host.announce(answer.crossings);
    if (this.backlog === 0) this.#onIdle?.();
  }

  /** Notes what an answer says about the server, and about this process's holds there. */
  #learn({ sequence, applied }: Batch, answer: Answer): void {
    const { host, usesServerTime } = this.#options;
    // A late reply says little about the time.
    if (usesServerTime && answer.now !== undefined && !this.isDown) this.#clockOffset = answer.now - host.clock.now();
    this.evictsAnyKey = answer.evictsAnyKey ?? this.evictsAnyKey;
    if (answer.lostAfter !== undefined) {
      this.#holder.noteLoss(answer.lostAfter, sequence);
      const message =
        'Redis has lost recent changes, as in a restart or a failover, so callers can spend that much again. Turn on appendonly, and restore large sums with adjust().';
      host.warn({ code: 'store_lost_data', message }, `${this.keyStart} ${answer.lostAfter}`);
    }
    // A reply that was lost with its receipt may have made reservations that nobody knows of.
    this.#isOutOfStep ||= answer.lostAfter !== undefined || answer.now === undefined;
    for (const key of answer.unreadableKeys) {
      const message = `The Redis key ${JSON.stringify(key)} holds something other than a meter. Its calls are refused until you delete it.`;
      host.warn({ code: 'store_key_unreadable', message }, key);
    }
    for (const reading of answer.readings) if (reading.outcome === 'reserved') this.#holder.open(reading, sequence);
    for (const entries of applied) this.#holder.change(entries);
    this.#keepRenewing();
  }

  #fail(batch: Batch, attempt: number, error: unknown): void {
    if (!this.#unanswered.includes(batch) || this.isClosed) return;
    const isLatest = attempt === batch.attempts;
    // A gap means that this batch overtook an earlier one, which had to load the script or was redirected.
    if (String(error).includes('TOKENWEIR_GAP')) {
      if (isLatest && !this.isDown) this.#resendFrom(batch);
    } else if (!this.isDown) {
      this.#goDown(error);
    } else if (isLatest && batch === this.#unanswered[0]) {
      this.#retryAtAge = batch.age + RETRY_STEPS;
    }
  }

  /** The batches behind it will meet the same gap. Sent again one by one, each would be overtaken by a newer one. */
  #resendFrom({ sequence }: Batch): void {
    for (const batch of this.#unanswered) if (batch.sequence >= sequence) this.#send(batch);
  }

  #check(): void {
    const oldest = this.#unanswered[0];
    if (!oldest) {
      clearInterval(this.#watchdog);
      this.#watchdog = undefined;
    } else if (++oldest.age > TIMEOUT_STEPS && !this.isDown) {
      this.#goDown(new Error(`Redis did not answer within ${this.#options.timeoutMs} ms.`));
    } else if (this.isDown && oldest.age >= this.#retryAtAge) {
      this.#retryAtAge = oldest.age + Math.min(Math.ceil(oldest.age / 2), MAX_RETRY_STEPS);
      this.#send(oldest);
    }
  }

  #goDown(cause: unknown): void {
    if (this.isDown) return;
    this.isDown = true;
    this.#retryAtAge = 0;
    this.#giveUp();
    this.#options.onDown(cause);
  }

  #giveUp(): void {
    for (const query of [...this.#unanswered, ...this.#unsent].flatMap(({ queries }) => queries)) {
      query.resolve?.(undefined);
      query.resolve = undefined;
    }
  }
}
