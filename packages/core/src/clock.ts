/** The limiter's only source of time and timers. */
export interface Clock {
  /** Milliseconds since the Unix epoch. Durations are measured by it, so it should not jump. */
  now(): number;
  /**
   * Calls `callback` once after `delayMs`, and returns a function that cancels it. It may fire early, so callbacks
   * check the time. A `background` timer does not keep the process alive.
   */
  setTimer(callback: () => void, delayMs: number, options?: { background?: boolean }): () => void;
}

/** Node fires a longer timer after 1 ms. */
const MAX_DELAY_MS = 2 ** 31 - 1;

/** A smaller difference between the wall clock and the monotonic one is no step. */
const MIN_STEP_MS = 1000;
/** A wall clock that has stayed ahead for this long is believed. The machine has slept, or its time was wrong before. */
const PROBATION_MS = 3_600_000;
/** While the wall clock is behind, time runs slower by this share until they meet. */
const SLEW = 0.01;

/**
 * The wall clock without its steps. Following a step back would freeze every limit. Following a mistaken step forward
 * would start new calendar periods, and so forget what has been spent.
 */
export function systemClock(): Clock {
  let time = Date.now();
  let readAt = performance.now();
  let aheadSince: number | undefined;

  return {
    now() {
      const wall = Date.now();
      if (wall === time) return time;
      const monotonic = performance.now();
      const elapsed = Math.max(monotonic - readAt, 0);
      readAt = monotonic;
      const stepMs = wall - (time + elapsed);
      aheadSince = stepMs > MIN_STEP_MS ? (aheadSince ?? monotonic) : undefined;
      if (stepMs < -MIN_STEP_MS) time = Math.max(time + elapsed * (1 - SLEW), wall);
      else if (aheadSince !== undefined && monotonic - aheadSince < PROBATION_MS) time += elapsed;
      else time = Math.max(time, wall);
      return Math.floor(time);
    },

    setTimer(callback, delayMs, options) {
      const timer = setTimeout(callback, Math.min(Math.max(delayMs, 0), MAX_DELAY_MS));
      // Cloudflare's timers are plain numbers.
      if (options?.background) timer.unref?.();
      return () => clearTimeout(timer);
    },
  };
}
