/** Spends budgets to their end with the official clients, against a provider that keeps its own bill. */

import assert from 'node:assert/strict';
import { CAPS, CLIENTS } from './clients.js';
import { dialectAt } from './dialects.js';
import { Fleet, STORES } from './fleet.js';
import { WAYS } from './gateway.js';
import { callsAtOnce, REPLIES, type Result, type Scenario, spendBudget } from './scenario.js';
import { msLostToSignal } from './signal.js';

const CALLERS = [1, 8, 40, 200];
/** A call with unseen input holds a quarter of what is left, so this many can run when the budget ends. */
const CALLS_PAST_BUDGET = 4;
const SEED = Number(process.env.SEED ?? 1);

/** Every kind of reply, client and way of calling. The caps, the stores and the numbers of callers take turns. */
function scenarios(): Scenario[] {
  const all: Scenario[] = [];
  for (const [row, [replies, { clients = Object.keys(CLIENTS), extra, leaves }]] of Object.entries(REPLIES).entries()) {
    // A handler that forwards by itself cannot read on, so the rows about that leave it out.
    const ways = extra || leaves === 'before the usage' ? WAYS.filter(holdsConnection) : WAYS;
    for (const client of clients) {
      for (const [column, way] of ways.entries()) {
        const cap = CAPS[(row + column) % CAPS.length]!;
        const store = STORES[all.length % STORES.length]!;
        const callers = CALLERS[(all.length + Math.floor(all.length / CALLERS.length)) % CALLERS.length]!;
        const usd = client === 'Anthropic' ? 1 : 0.5;
        all.push({ client, cap, replies, way, store, callers, usd, seed: SEED * 1000 + all.length });
      }
    }
  }
  return all.filter(({ replies }) => replies.includes(process.argv[2] ?? ''));
}

const holdsConnection = (way: Scenario['way']): boolean => way !== 'forwarding handler';

/** Whether the meter has to equal the bill. */
function isExact({ replies, way }: Scenario): boolean {
  const { isEstimated, leaves } = REPLIES[replies]!;
  return !isEstimated && (holdsConnection(way) || (!leaves && replies !== 'streamed with no usage'));
}

function isMet(run: Scenario & Result): boolean {
  const { usd, bill, charged, chargedInOutage, rejections } = run;
  if (chargedInOutage > 0 || rejections > 0) return false;
  if (!isExact(run)) return charged >= bill / 2 && charged <= bill * 2;
  // Whether its client stays or leaves, a call may pass the budget only by input that its body does not show.
  const most = 1.01 * usd + CALLS_PAST_BUDGET * run.unseenPerCall;
  return Math.abs(charged - bill) < 1e-6 && bill >= 0.95 * usd && bill <= most;
}

const rowOf = (run: Scenario): string => (isExact(run) ? run.replies : `${run.replies} (estimated)`);

function range(values: number[], digits: number): string {
  return `${Math.min(...values).toFixed(digits)} to ${Math.max(...values).toFixed(digits)}`;
}

// A provider that accepted anything would prove nothing.
assert.ok(dialectAt('/v1/chat/completions').objection({ max_tokens: 100 }));
assert.ok(dialectAt('/v1/messages').objection({ max_tokens: 1024, thinking: { budget_tokens: 1024 } }));
assert.ok(dialectAt('/v1beta/models/m:generateContent').objection({ generationConfig: { maxOutputTokens: 70_000 } }));

const fleet = await new Fleet().open();
try {
  const runs: (Scenario & Result)[] = [];
  for (const scenario of scenarios()) {
    const result = await spendBudget(fleet, scenario);
    runs.push({ ...scenario, ...result });
    if (!isMet(runs.at(-1)!)) console.log('Missed:', JSON.stringify(runs.at(-1)));
  }
  console.table(
    [...new Set(runs.map(rowOf))].map((replies) => {
      const own = runs.filter((run) => rowOf(run) === replies);
      return {
        replies,
        runs: own.length,
        'bill, % of budget': range(
          own.map(({ bill, usd }) => (100 * bill) / usd),
          1,
        ),
        'charged ÷ bill': range(
          own.map(({ bill, charged }) => charged / bill),
          2,
        ),
        rejected: own.reduce((sum, { rejections }) => sum + rejections, 0),
      };
    }),
  );

  const atOnce = [];
  for (const way of WAYS) {
    for (const store of STORES) {
      const count = (usd: number): Promise<number> => callsAtOnce(fleet, { way, store, usd });
      atOnce.push({ way, store, 'at once with $500': await count(500), 'with $1': await count(1) });
    }
  }
  console.table(atOnce);

  const lost = [];
  for (let kill = 0; kill < 30; kill++) lost.push(await msLostToSignal(100 + kill));
  console.log(`Spend lost to an unhandled SIGTERM, over 30 kills: ${range(lost, 0)} ms`);

  const isConcurrent = atOnce.every((row) => row['at once with $500'] === 200 && row['with $1'] === 4);
  if (!isConcurrent || !runs.every(isMet)) process.exitCode = 1;
} finally {
  await fleet.close();
}
