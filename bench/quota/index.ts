// The real limiter on a fake clock, against simulated providers.
import { writeFileSync } from 'node:fs';
import { chart } from './chart.js';
import { type Job, type Provider, providers, TOKENS_PER_MINUTE } from './provider.js';
import { bursts, flood, shares } from './scenarios.js';
import { estimated, limited, type Outcome, type Strategy, simulate, tokenweir } from './simulate.js';
import { throughUpstream } from './through-upstream.js';
import { arrivalsOf, workloads } from './workloads.js';

const percent = (share: number, digits = 1): string => `${(share * 100).toFixed(digits)}%`;

interface Column {
  readonly provider: () => Provider;
  readonly strategy: (phases: Job[], provider: Provider) => Strategy;
}

async function table(
  columns: Record<string, Column>,
  seeds = [31, 32, 33],
): Promise<Record<string, Record<string, Outcome>>> {
  const results: Record<string, Record<string, Outcome>> = {};
  const names = Object.keys(columns);
  console.log(`\n| Quota used, calls refused | ${names.join(' | ')} |\n|---|${'---|'.repeat(names.length)}`);
  for (const [workload, phases] of Object.entries(workloads)) {
    const row: Record<string, Outcome> = {};
    for (const [name, { provider, strategy }] of Object.entries(columns)) {
      const runs: Outcome[] = [];
      for (const seed of seeds) {
        const quota = provider();
        runs.push(await simulate(arrivalsOf(phases, 60, seed), quota, strategy(phases, quota)));
      }
      const mean = (field: keyof Outcome): number => runs.reduce((sum, run) => sum + run[field], 0) / runs.length;
      row[name] = { used: mean('used'), refused: mean('refused'), served: mean('served') };
    }
    const cells = Object.values(row).map(({ used, refused }) => `${percent(used)}, ${percent(refused, 2)}`);
    console.log(`| ${workload} | ${cells.join(' | ')} |`);
    results[workload] = row;
  }
  return results;
}

/** Set as well as it can be: the quota divided by the mean call. */
function requestCounter(phases: Job[]): Strategy {
  const perMinute =
    phases.reduce((sum, { input, output }) => sum + TOKENS_PER_MINUTE / (input + output), 0) / phases.length;
  return limited({ requests: perMinute }, () => ({}));
}

const chargeAfterwards = limited({ tokens: TOKENS_PER_MINUTE }, () => ({ maxOutputTokens: 0 }));
/** Characters ÷ 4 is given the same small error as tokenweir's estimate, which flatters it. */
const capWithoutRefund = limited(
  { tokens: TOKENS_PER_MINUTE },
  (arrival) => ({ ...estimated(arrival), inputTokens: arrival.estimate + arrival.cap, maxOutputTokens: 0 }),
  (lease) => lease.settle(),
);

const { bucket, streamingBucket, slidingMinute, chargingTheCap } = providers;
const comparison = await table({
  'No limiter': { provider: bucket, strategy: () => (_clock, send) => send },
  'Request counter': { provider: bucket, strategy: requestCounter },
  'Charge afterwards': { provider: bucket, strategy: () => chargeAfterwards },
  'Characters ÷ 4 + cap': { provider: bucket, strategy: () => capWithoutRefund },
  tokenweir: { provider: bucket, strategy: () => tokenweir() },
});
writeFileSync('docs/quota.svg', chart(comparison));

await table({
  'Output debited as generated': { provider: streamingBucket, strategy: () => tokenweir() },
  'Sliding minute': { provider: slidingMinute, strategy: () => tokenweir({ window: 'sliding' }) },
  'Charging the cap': {
    provider: chargingTheCap,
    strategy: () => tokenweir({ chargeCap: true, burst: { tokens: 0.95 * TOKENS_PER_MINUTE } }),
  },
});

const learning = (provider: () => Provider): Column => ({
  provider,
  strategy: (_phases, quota) => throughUpstream(quota),
});
await table(
  {
    '`upstream`, no limits set: bucket': learning(bucket),
    'Debited as generated': learning(streamingBucket),
    'Sliding minute': learning(slidingMinute),
    'Charging the cap': learning(chargingTheCap),
    'Half used by others': learning(providers.sharedBucket),
  },
  [31],
);

console.log('\n| Scenario | tokenweir | First in, first out |\n|---|---|---|');
async function row<Result>(
  name: string,
  scenario: (isNaive: boolean) => Promise<Result>,
  show: (result: Result) => string,
): Promise<void> {
  console.log(`| ${name} | ${show(await scenario(false))} | ${show(await scenario(true))} |`);
}
await row(
  'Bursts: calls that succeed, and p99 wait of `critical` ones',
  bursts,
  (result) => `${percent(result.succeeded, 2)}, ${result.criticalP99Ms} ms`,
);
await row(
  "Flood: the quiet tenant's refusals, and its p99 wait",
  flood,
  (result) => `${result.quietRefused}, ${result.quietP99Ms} ms`,
);
await row('Weights 1, 2 and 5: worst error of a token share', shares, percent);
