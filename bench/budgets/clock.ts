import { setTimeout as pause } from 'node:timers/promises';
import type { Clock } from 'tokenweir';

/** Simulated time passes this many times faster than real time. */
const SPEED = 200;
/** Node runs a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function sleep(simulatedMs: number, signal?: AbortSignal): Promise<void> {
  return pause(simulatedMs / SPEED, undefined, { signal });
}

export const simulatedNow = (): number => performance.now() * SPEED;

/** A clock for limiters that starts early in the present month. By default it runs in simulated time. */
export function fastClock(speed = SPEED): Clock {
  const today = new Date();
  const start = Date.UTC(today.getUTCFullYear(), today.getUTCMonth(), 2) - performance.now() * speed;
  return {
    now: () => start + performance.now() * speed,
    setTimer(callback, delayMs) {
      const timer = setTimeout(callback, Math.min(delayMs / speed, LONGEST_TIMER_MS)).unref();
      return () => clearTimeout(timer);
    },
  };
}
