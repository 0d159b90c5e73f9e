import type { Call } from '../call.js';
import type { UsageReport } from './usage.js';

/** A further call under a lease. Its key, labels and priority are the lease's, and so is its model by default. */
export type NextCall = Pick<Call, 'model' | 'provider' | 'inputTokens' | 'maxOutputTokens' | 'maxWait' | 'signal'>;

/** Capacity reserved for one request. End it once, with `settle` or `cancel`; a second ending does nothing. */
export interface Lease {
  /**
   * The output cap to send to the provider, for the call that was admitted or that `extend` last made room for. A budget
   * may have lowered it. It is `undefined` if the call has no cap and its budgets can pay for any reply.
   */
  readonly maxOutputTokens: number | undefined;
  /**
   * Ends it with the real usage, on top of whatever `add` recorded. With no usage and nothing recorded, the input
   * and a usual reply are charged until a call is recorded.
   */
  settle(usage?: UsageReport): void;
  /** Ends it as if it never ran. Usage that `add` recorded stays charged. A waiting `extend` rejects with an `AbortError`. */
  cancel(): void;
  /** Records one of several calls, against the limits of its own model. It counts even after the lease has ended. */
  add(usage: UsageReport): void;
  /**
   * Makes room for the next call. The first takes over what the lease has reserved. It takes no request or slot, and goes
   * ahead of waiters. It rejects with a `LimitError` if there is no room in time.
   */
  extend(call?: NextCall): Promise<void>;
  /** Gives a function that runs `work` with this lease as its async context, even if it is called from a queue. */
  bind<Work extends (...args: never[]) => unknown>(work: Work): Work;
}
