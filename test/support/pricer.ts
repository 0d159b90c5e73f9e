import { collect, setUp } from './limiter.js';

export const USUAL = { inputTokens: 10_000, outputTokens: 1000 };

/** Gives a function that says what a call is charged. */
export function pricer(options = {}) {
  const { limiter, clock } = setUp([{ requests: 1e9 }], options);
  const [settled, warnings] = [collect(limiter, 'settle'), collect(limiter, 'warning')];
  function charge(call, usage = USUAL) {
    limiter.tryAcquire(call).lease.settle(usage);
    return settled.pop().calls[0];
  }
  return { charge, clock, warnings };
}
