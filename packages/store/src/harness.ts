import { type Call, createLimiter, type FakeClock, fakeClock, type Limiter, type LimitOptions } from '@tokenweir/core';
import type { LimitEntry, Store } from '@tokenweir/core/store';

/** A limiter on the store under test. Its clock is a fake one, which starts at noon on 10 March 2027. */
export interface Harness {
  readonly limiter: Limiter;
  readonly clock: FakeClock;
  /** What remains of each amount, in the order of the limits. */
  left(call?: Call): Promise<number[]>;
  /** The threshold events so far, each as its scope and its threshold. */
  readonly alerts: readonly string[];
}

export type Case = [name: string, limits: LimitOptions[], check: (harness: Harness) => Promise<void>];

export const prompt = (inputTokens: number, rest: Call = {}): Call => ({
  model: 'flat',
  inputTokens,
  maxOutputTokens: 0,
  ...rest,
});

/** The wait that a refusal advises, or `'admitted'`. */
export async function waitFor({ limiter }: Harness, call: Call): Promise<number | undefined | 'admitted'> {
  const attempt = await limiter.tryAcquire(call);
  return attempt.ok ? 'admitted' : attempt.retryAfterMs;
}

/** The model `flat` costs a dollar per 1,000 tokens. */
const PRICES = { flat: { input: 1000, output: 1000 } };

function frozen(entries: readonly LimitEntry[]): readonly LimitEntry[] {
  return Object.freeze(entries.map((entry) => Object.freeze(entry)));
}

/** The same store, which now fails if it writes to the entries that it is given. */
function withFrozenEntries(store: Store): Store {
  return {
    isRemote: store.isRemote,
    isLasting: store.isLasting,
    open: (host) => store.open(host),
    define: (limits) => store.define?.(limits),
    reserve: (entries, ...rest) => store.reserve(frozen(entries), ...rest),
    inspect: (entries, now) => store.inspect(frozen(entries), now),
    apply: (entries, now) => store.apply(frozen(entries), now),
    amend: (amendment, now) => store.amend({ ...amendment, entries: frozen(amendment.entries) }, now),
    list: store.list?.bind(store),
    flush: store.flush?.bind(store),
    close: () => store.close?.(),
  };
}

/** Runs `work` on a new limiter, and closes that afterwards. It fails if the limiter raises any warning. */
export async function withLimiter<Result>(
  store: Store,
  limits: readonly LimitOptions[],
  work: (harness: Harness) => Promise<Result>,
): Promise<Result> {
  const clock = fakeClock('2027-03-10T12:00:00Z');
  const limiter = createLimiter({ limits, clock, prices: PRICES, maxWait: 0, store: withFrozenEntries(store) });
  const alerts: string[] = [];
  let failure: Error | undefined;
  limiter.on('threshold', ({ scope, threshold }) => alerts.push(`${scope} ${threshold}`));
  limiter.on('warning', ({ message, cause }) => {
    failure ??= new Error(message, { cause });
  });
  const left = async (call = {}): Promise<number[]> =>
    (await limiter.remaining(call)).map(({ remaining }) => remaining);
  try {
    return await work({ limiter, clock, left, alerts });
  } finally {
    await limiter.close();
    // biome-ignore lint/correctness/noUnsafeFinally: the store's own error says more than any that followed from it
    if (failure) throw failure;
  }
}
