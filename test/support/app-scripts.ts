import fc from 'fast-check';
import { PRICES } from './simulated-provider.js';

/* A script says what an app does for one request. `scripted-app.ts` plays it. Nothing here says what is charged. */

export const CALLERS = ['ann', 'bob', 'cy'];

const delay = fc.constantFrom(0, 100, 200, 500);
const seldom = fc.constantFrom(false, false, false, true);

const call = fc.record({
  model: fc.constantFrom(...Object.keys(PRICES)),
  promptSize: fc.constantFrom(0, 10, 60),
  cap: fc.constantFrom(50, 400, 1500),
  wants: fc.constantFrom(2000, 300, 20),
  stream: fc.boolean(),
  fault: fc.constantFrom('none', 'none', 'none', 'none', 'invalid', 'overloaded once'),
  isDirect: fc.boolean(),
  extendsFirst: fc.boolean(),
  report: fc.constantFrom('none', 'whole reply', 'with id', 'with model', 'figures', 'in a sum'),
  startsAfterMs: delay,
  takesMs: delay,
  reportsAfterMs: delay,
});

const anyScript = fc.record({
  caller: fc.constantFrom(...CALLERS),
  door: fc.constantFrom('acquire', 'fetch', 'fastify'),
  hasNoEstimate: seldom,
  // The first is the main call, which is the one that the door is told of.
  calls: fc.array(call, { maxLength: 4, size: 'max' }),
  callsAreEqual: seldom,
  callsTakeTurns: fc.boolean(),
  // A number forwards the reply to that call.
  answer: fc.constantFrom('own words', 'total usage', 0, 0, 1, 2),
  ending: fc.constantFrom('none', 'settle', 'cancel'),
  clientLeaves: seldom,
  arrivesAfterMs: delay,
  answersAfterMs: delay,
});

/** Each call has its own bit in its prompt's length, so no call or sum of calls looks like another by chance. */
function withPrompts(script) {
  const calls = script.calls.map((each, index) => ({ ...each, words: 16 * each.promptSize + 9 + 2 ** index }));
  if (!script.callsAreEqual) return { ...script, calls };
  const { words, cap, wants } = calls[0] ?? {};
  return { ...script, calls: calls.map((each) => ({ ...each, words, cap, wants })) };
}

/** An honest app tells of every call that tokenweir cannot see, with enough to price it and to tell it from others. */
function honest(script) {
  const { calls, callsAreEqual, answer } = script;
  const leavesItToTheResponse =
    script.door !== 'acquire' && script.ending === 'none' && !script.hasNoEstimate && !script.clientLeaves;

  function reportOf({ report, isDirect, model }, index) {
    if (callsAreEqual) return isDirect || report !== 'none' ? 'with id' : 'none';
    if (!isDirect) return report;
    if (report === 'none') return answer === index && leavesItToTheResponse ? 'none' : 'whole reply';
    if (report === 'in a sum' && answer === index) return 'with id';
    const goesWithoutSaying = !script.hasNoEstimate && calls.every((other) => other.model === model);
    if (report === 'figures' && !goesWithoutSaying) return 'with model';
    return report;
  }
  // A client that leaves cuts off the calls in upstream, and then nobody can read their bill.
  const answersLast = script.clientLeaves && calls.some(({ isDirect }) => !isDirect);
  return { ...script, answersLast, calls: calls.map((each, index) => ({ ...each, report: reportOf(each, index) })) };
}

/** A careful app makes room before each direct call, and reports it before it does anything else. */
function careful(script) {
  if (!script.calls.some(({ isDirect }) => isDirect)) return script;
  const calls = script.calls.map((each, index) => {
    if (!each.isDirect) return each;
    const isLast = index === script.calls.length - 1;
    const isPutOff = each.report === 'in a sum' || (each.report === 'none' && !isLast);
    const extendsFirst = each.extendsFirst || index > 0 || script.hasNoEstimate;
    return { ...each, extendsFirst, report: isPutOff ? 'with id' : each.report };
  });
  return { ...script, calls, callsTakeTurns: true, answersLast: true };
}

export const honestScript = anyScript.map(withPrompts).map(honest);
export const carefulScript = honestScript.map(careful);
