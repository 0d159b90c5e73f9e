/** Measures four processes on one Redis. `npm run bench:fleet -- <word>` runs the scenarios with that word in their name. */

import { execFileSync } from 'node:child_process';
import { constants } from 'node:os';
import { fileURLToPath } from 'node:url';
import { redisServer } from '../../scripts/redis-server.js';
import { FAULT_SCENARIOS } from './fault-rows.js';
import { Fleet } from './fleet.js';
import { QUEUE_SCENARIOS } from './queue-rows.js';
import { HEADER, lineOf, type Row } from './table.js';

const SPEED = 'Speed of reserve and settle';
const ALL = [...QUEUE_SCENARIOS, ...FAULT_SCENARIOS];

const word = process.argv.slice(2).join(' ').toLowerCase();
const isAsked = (name: string): boolean => name.toLowerCase().includes(word);
const scenarios = ALL.filter(({ name }) => isAsked(name));

if (scenarios.length === 0 && !isAsked(SPEED)) {
  console.error([`No scenario has "${word}" in its name. They are:`, ...ALL.map(({ name }) => name), SPEED].join('\n'));
  process.exit(1);
}

// Servers and workers are killed on `exit`, which an unhandled signal would skip.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}

function failure(error: Error): Row[] {
  return [{ figure: error.message, target: 'a valid run', isMet: false }];
}

const fleet = new Fleet(redisServer() ?? 'redis-server');
try {
  if (scenarios.length > 0) console.log(HEADER);
  for (const { name, run } of scenarios) {
    for (const row of await run(fleet).catch(failure)) {
      console.log(lineOf(name, row));
      if (!row.isMet) process.exitCode = 1;
    }
  }
} finally {
  await fleet.close();
}

if (isAsked(SPEED)) {
  console.log();
  const benchmarks = fileURLToPath(new URL('../index.ts', import.meta.url));
  execFileSync(process.execPath, [...process.execArgv, benchmarks, 'redis'], { stdio: 'inherit' });
}
