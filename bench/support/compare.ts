/** Does one round of work, and gives its figure: a time, a size, or anything else of which less is better. */
export type Round = () => number | Promise<number>;

export interface Measured {
  readonly median: number;
  /** Half the distance between the quartiles, as a share of the median. */
  readonly spread: number;
}

export function quantile(values: readonly number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.min(Math.floor(share * sorted.length), sorted.length - 1)] ?? Number.NaN;
}

export function measured(figures: readonly number[]): Measured {
  const median = quantile(figures, 0.5);
  return { median, spread: (quantile(figures, 0.75) - quantile(figures, 0.25)) / 2 / Math.abs(median) };
}

/** Runs the contenders in turn, with the order reversed every other round. Gives each one's figures, by round. */
export async function runInTurn<Name extends string>(
  contenders: Record<Name, Round>,
  rounds: number,
): Promise<Record<Name, number[]>> {
  const runs = Object.entries<Round>(contenders).map(([name, round]) => ({ name, round, figures: [] as number[] }));
  for (let index = 0; index < rounds; index++) {
    for (const { round, figures } of index % 2 === 0 ? runs : runs.toReversed()) figures.push(await round());
  }
  return Object.fromEntries(runs.map(({ name, figures }) => [name, figures])) as Record<Name, number[]>;
}

/** Measures the contenders in turn, after one more round that only warms up. */
export async function compare<Name extends string>(
  contenders: Record<Name, Round>,
  rounds = 9,
): Promise<Record<Name, Measured>> {
  const runs = Object.entries<number[]>(await runInTurn(contenders, rounds + 1));
  return Object.fromEntries(runs.map(([name, figures]) => [name, measured(figures.slice(1))])) as Record<
    Name,
    Measured
  >;
}

/** All the names of loads, or the one that `LOAD` gives in the environment. */
export function chosenNames<Name extends string>(names: readonly Name[]): Name[] {
  return names.filter((name) => (process.env.LOAD ?? name) === name);
}

export function chosen<Load>(loads: Record<string, Load>): Load[] {
  return chosenNames(Object.keys(loads)).map((name) => loads[name]!);
}

/** The microseconds of CPU that this process has used, on all its threads. */
export function cpuTime(): number {
  const { user, system } = process.cpuUsage();
  return user + system;
}

/** Microseconds per operation, for work that does `count` of them. */
export async function timed(count: number, work: () => unknown): Promise<number> {
  const start = performance.now();
  await work();
  return ((performance.now() - start) * 1000) / count;
}

/** The same in microseconds of this process's CPU, which other processes hardly disturb. */
export async function cpuTimed(count: number, work: () => unknown): Promise<number> {
  const before = cpuTime();
  await work();
  return (cpuTime() - before) / count;
}

/** What `figures` add to `bare`, round by round. Its spread may be larger than itself. */
export function addedTo(bare: readonly number[], figures: readonly number[]): Measured {
  return measured(figures.map((figure, round) => figure - bare[round]!));
}

export function show({ median, spread }: Measured, unit: string): string {
  return `${Number(median.toPrecision(3)).toLocaleString('en-US')} ${unit} ±${Math.round(spread * 100)}%`;
}

/** How many times better `ours` is. An added time can be smaller than its own spread, and then that could be anything. */
export function showRatio(ours: Measured, other: Measured): string {
  const isClear = [ours, other].every(({ median, spread }) => median > 0 && spread < 1);
  const ratio = other.median / ours.median;
  return isClear ? `${ratio.toFixed(ratio < 1 ? 2 : 1)}x` : 'too noisy to say';
}

/** Prints one row of a Markdown table, and gives how many times better `ours` is. */
export function report(work: string, unit: string, ours: Measured, peerName: string, peer: Measured): number {
  console.log(`| ${work} | ${show(ours, unit)} | ${peerName} | ${show(peer, unit)} | ${showRatio(ours, peer)} |`);
  return peer.median / ours.median;
}

export function geometricMean(values: readonly number[]): number {
  return Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);
}
