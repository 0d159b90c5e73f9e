// One of the processes of `postgres.ts` that share a limit.
import { answer } from './support/serve.js';
import { acquiringOnPostgres, consumingOnPostgres } from './work/postgres.js';

const [side, url, callers] = process.argv.slice(2) as [string, string, string];
const load = { callers: Number(callers), keys: 1, prefix: `shared_${side}` };
const work = await (side === 'peer' ? consumingOnPostgres : acquiringOnPostgres)(url, load);
answer({ round: (count) => work(count).then(() => count) });
