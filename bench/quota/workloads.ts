import { seeded } from '../support/random.js';
import { type Job, TOKENS_PER_MINUTE } from './provider.js';

export interface Arrival extends Job {
  /** Milliseconds from the start. */
  readonly at: number;
  readonly key: string;
  /** What an estimate makes of `input`. */
  readonly estimate: number;
}

const SIGMA = 0.8;
/** Of the estimate's error, whose median then is about 3%. */
const ESTIMATE_SIGMA = 0.05;
const PHASE_MS = 5 * 60_000;

const chat = (cap: number): Job => ({ input: 250, output: 250, cap });
const retrieval: Job = { input: 4000, output: 200, cap: 512 };
const reasoning: Job = { input: 500, output: 2500, cap: 32_000 };

/** Mean sizes. A workload with several takes them in turn, five minutes each. */
export const workloads: Record<string, Job[]> = {
  'Chat, cap 1,024': [chat(1024)],
  'Chat, cap 4,096': [chat(4096)],
  'Chat, cap 32,000': [chat(32_000)],
  Retrieval: [retrieval],
  Reasoning: [reasoning],
  'The last three in turn': [chat(32_000), retrieval, reasoning],
};

export function logNormal(random: () => number, mean: number, sigma = SIGMA): number {
  const normal = Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
  return Math.max(Math.round(mean * Math.exp(sigma * normal - sigma ** 2 / 2)), 1);
}

/** Poisson arrivals that offer twice the quota. */
export function arrivalsOf(phases: readonly Job[], minutes: number, seed: number, keys = 10): Arrival[] {
  const random = seeded(seed);
  const arrivals: Arrival[] = [];
  for (let at = 0; at < minutes * 60_000; ) {
    const { input: meanInput, output: meanOutput, cap } = phases[Math.floor(at / PHASE_MS) % phases.length]!;
    const input = logNormal(random, meanInput);
    const output = Math.min(logNormal(random, meanOutput), cap);
    const estimate = logNormal(random, input, ESTIMATE_SIGMA);
    arrivals.push({ at: Math.floor(at), key: `tenant-${Math.floor(random() * keys)}`, input, output, cap, estimate });
    at -= (Math.log(1 - random()) * (meanInput + meanOutput) * 60_000) / (2 * TOKENS_PER_MINUTE);
  }
  return arrivals;
}
