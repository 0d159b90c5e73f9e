// The CPU time of a model call that an app makes, in each way, beside plain `fetch`. `LOAD=whole` runs one load.
// Each way has a process of its own, and so has the provider.
import { chosenNames, compare, type Round, report } from './support/compare.js';
import { startServer } from './support/server-process.js';
import { CALLS } from './work/calls.js';
import { WAY_TITLES, WAYS, type Way } from './work/fetching.js';

const provider = await startServer(new URL('gateway-provider.ts', import.meta.url));

for (const name of chosenNames(['whole', 'conversation', 'burst', 'long'] as const)) {
  const { title, count } = CALLS[name];
  const rounds = {} as Record<Way, Round>;
  const workers = [];
  for (const way of Object.keys(WAYS) as Way[]) {
    const args = ['call', 'tokenweir', `${provider.port}`, way, name];
    const worker = await startServer(new URL('quick/worker.ts', import.meta.url), args);
    rounds[way] = () => worker.ask<number>('round', count * 2);
    workers.push(worker);
  }
  // V8 takes some thousands of calls to optimise `fetch`.
  await compare(rounds, name === 'long' ? 1 : 14);
  const cpu = await compare(rounds, 9);
  for (const [way, work] of Object.entries(WAY_TITLES)) {
    report(`${work}, ${title}`, 'µs', cpu[way as Way], 'plain `fetch`', cpu.plain);
  }
  for (const worker of workers) worker.stop();
}
provider.stop();
