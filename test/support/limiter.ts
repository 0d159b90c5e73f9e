import { createLimiter, fakeClock } from 'tokenweir';
import { onTestFinished } from 'vitest';

/** A limiter on a fake clock, closed when the test ends. */
export function setUp(limits, options = {}) {
  const clock = options.clock ?? fakeClock();
  const limiter = createLimiter({ limits, ...options, clock });
  onTestFinished(() => limiter.close());
  return { clock, limiter, left: (call = {}) => leftOf(limiter, call) };
}

/** What remains of each amount, in the order of the limits. */
export async function leftOf(limiter, call = {}) {
  return (await limiter.remaining(call)).map(({ remaining }) => remaining);
}

/** A call of that many input tokens and no output. */
export const input = (inputTokens, rest = {}) => ({ inputTokens, maxOutputTokens: 0, ...rest });

/** Follows a promise without awaiting it. */
export function track(promise, clock = undefined) {
  const tracked = { state: 'waiting', value: undefined, at: undefined };
  const note = (state) => (value) => Object.assign(tracked, { state, value, at: clock?.now() });
  promise.then(note('admitted'), note('refused'));
  return tracked;
}

export function collect(limiter, event) {
  const events = [];
  limiter.on(event, (each) => events.push(each));
  return events;
}
