import { setTimeout as pause } from 'node:timers/promises';

/** Milliseconds on the machine's monotonic clock, which all its processes share. */
export function now(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

export function pauseUntil(time: number): Promise<void> {
  return pause(Math.max(time - now(), 0));
}
