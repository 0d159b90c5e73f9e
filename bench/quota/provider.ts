/** A simulated provider's quota. It shares no code with the limiter. */

export const TOKENS_PER_MINUTE = 120_000;
export const MS_PER_OUTPUT_TOKEN = 20;
const MINUTE = 60_000;

export interface Job {
  readonly input: number;
  readonly output: number;
  readonly cap: number;
}

export interface Provider {
  /** Whether it takes the job, which then runs for `MS_PER_OUTPUT_TOKEN` per output token. */
  accept(job: Job, now: number): boolean;
  /** The tokens that it would grant now. */
  room(now: number): number;
  /** What a job counts for, where `TOKENS_PER_MINUTE` is all that there is to be had. */
  costOf(job: Job): number;
}

const realCost = ({ input, output }: Job): number => input + output;

/** A bucket that takes `costOf` a job when it arrives. Something else steadily uses all but `share` of it. */
function bucket(costOf: Provider['costOf'], share = 1): Provider {
  let level = TOKENS_PER_MINUTE;
  let updatedAt = 0;
  function room(now: number): number {
    level = Math.min(TOKENS_PER_MINUTE, level + ((now - updatedAt) * share * TOKENS_PER_MINUTE) / MINUTE);
    updatedAt = now;
    return level;
  }
  return {
    room,
    costOf: (job) => costOf(job) / share,
    accept(job, now) {
      if (room(now) < costOf(job) - 1e-6) return false;
      level -= costOf(job);
      return true;
    },
  };
}

/** A bucket that takes the input when a job arrives, and the output as it is generated, as Anthropic describes. */
function streamingBucket(): Provider {
  let level = TOKENS_PER_MINUTE;
  let updatedAt = 0;
  const ends: number[] = [];
  function room(now: number): number {
    while (updatedAt < now) {
      const until = Math.min(ends[0] ?? now, now);
      const perMs = TOKENS_PER_MINUTE / MINUTE - ends.length / MS_PER_OUTPUT_TOKEN;
      level = Math.min(TOKENS_PER_MINUTE, level + (until - updatedAt) * perMs);
      updatedAt = until;
      while (ends[0]! <= until) ends.shift();
    }
    return level;
  }
  return {
    room,
    costOf: realCost,
    accept({ input, output }, now) {
      if (room(now) < input - 1e-6) return false;
      level -= input;
      ends.push(now + output * MS_PER_OUTPUT_TOKEN);
      ends.sort((a, b) => a - b);
      return true;
    },
  };
}

function slidingMinute(): Provider {
  const log: { at: number; tokens: number }[] = [];
  function room(now: number): number {
    while (log[0] && log[0].at <= now - MINUTE) log.shift();
    return log.reduce((left, { tokens }) => left - tokens, TOKENS_PER_MINUTE);
  }
  return {
    room,
    costOf: realCost,
    accept: (job, now) => room(now) >= realCost(job) && log.push({ at: now, tokens: realCost(job) }) > 0,
  };
}

export const providers = {
  bucket: () => bucket(realCost),
  sharedBucket: () => bucket(realCost, 0.5),
  streamingBucket,
  slidingMinute,
  chargingTheCap: () => bucket(({ input, cap }) => input + cap),
};
