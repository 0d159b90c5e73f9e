import { setTimeout as pause } from 'node:timers/promises';
import type { Clock } from 'tokenweir';

/** Simulated time passes this many times faster than real time. */
const SPEED = 200;

export function sleep(simulatedMs: number, signal?: AbortSignal): Promise<void> {
  return pause(simulatedMs / SPEED, undefined, { signal });
}

export const simulatedNow = (): number => performance.now() * SPEED;

/** A clock for limiters that runs in simulated time, from early in the present month. */
export function fastClock(): Clock {
  const today = new Date();
  const start = Date.UTC(today.getUTCFullYear(), today.getUTCMonth(), 2) - simulatedNow();
  return {
    now: () => start + simulatedNow(),
    setTimer(callback, delayMs) {
      const timer = setTimeout(callback, delayMs / SPEED).unref();
      return () => clearTimeout(timer);
    },
  };
}
