// `npm run bench`, or `npm run bench -- redis http` for some parts. Each part runs in a process of its own.
// `npm run bench -- quick` is a short run of every interface, and `npm run bench -- quick fastify` of some.
import { execFileSync } from 'node:child_process';
import { cpus } from 'node:os';
import { fileURLToPath } from 'node:url';

const PARTS = [
  'limiter',
  'plans',
  'queue',
  'usage',
  'pricing',
  'upstream',
  'redis',
  'postgres',
  'estimates',
  'formats',
  'http',
  'gateway',
  'gateway-app',
  'instrument',
  'dashboard',
  'footprint',
  'file-store',
  'ledger',
];
const asked = process.argv.slice(2);

console.log(`Node ${process.version}, ${cpus().length} cores, ${process.arch}\n`);
if (asked[0] === 'quick') {
  const { runQuick } = await import('./quick/index.js');
  await runQuick(asked.slice(1));
} else {
  console.log('| Work | tokenweir | Peer | Its figure | Ratio |\n|---|---|---|---|---|');
  for (const part of asked.length > 0 ? asked : PARTS) {
    execFileSync(process.execPath, [...process.execArgv, fileURLToPath(new URL(`${part}.ts`, import.meta.url))], {
      stdio: 'inherit',
    });
  }
}
