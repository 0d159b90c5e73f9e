import { setTimeout as pause } from 'node:timers/promises';

const TIMEOUT_MS = 30_000;

/** Polls until `isDone` gives true. `what` completes the sentence "Timed out waiting for". */
export async function until(what: string, isDone: () => Promise<boolean>): Promise<void> {
  const deadline = performance.now() + TIMEOUT_MS;
  while (!(await isDone())) {
    if (performance.now() > deadline) throw new Error(`Timed out waiting for ${what}.`);
    await pause(20);
  }
}
