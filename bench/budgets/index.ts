/** Spends budgets to their end with the official clients, against a provider that keeps its own bill. */

import assert from 'node:assert/strict';
import { CAPS, CLIENTS } from './clients.js';
import { dialectAt } from './dialects.js';
import { Fleet, STORES } from './fleet.js';
import { WAYS } from './gateway.js';
import { callsAtOnce, REPLIES, type Result, type Scenario, spendBudget } from './scenario.js';
import { msLostToSignal } from './signal.js';

const CALLERS = [1, 8, 40, 200];
const SEED = Number(process.env.SEED ?? 1);

/** Every client, cap, kind of reply and way of calling. The stores and the numbers of callers take turns. */
function scenarios(): Scenario[] {
  const all: Scenario[] = [];
  for (const replies of Object.keys(REPLIES) as Scenario['replies'][]) {
    for (const client of replies === 'streamed with no usage' ? ['OpenAI'] : Object.keys(CLIENTS)) {
      for (const [row, cap] of CAPS.entries()) {
        for (const way of WAYS) {
          const store = STORES[(all.length + row) % STORES.length]!;
          const callers = CALLERS[all.length % CALLERS.length]!;
          const usd = client === 'Anthropic' ? 1 : 0.5;
          all.push({ client, cap, replies, way, store, callers, usd, seed: SEED * 1000 + all.length });
        }
      }
    }
  }
  return all;
}

function isMet({ replies, usd }: Scenario, { bill, charged, chargedInOutage, rejections }: Result): boolean {
  if (chargedInOutage > 0 || rejections > 0) return false;
  return REPLIES[replies].isExact
    ? bill >= 0.95 * usd && bill <= 1.01 * usd
    : charged >= bill / 2 && charged <= bill * 2;
}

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
    if (!isMet(scenario, result)) console.log('Missed:', JSON.stringify(runs.at(-1)));
  }
  console.table(
    Object.keys(REPLIES).map((replies) => {
      const own = runs.filter((run) => run.replies === replies);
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
  if (!isConcurrent || !runs.every((run) => isMet(run, run))) process.exitCode = 1;
} finally {
  await fleet.close();
}
