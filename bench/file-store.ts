// How long the state file keeps the event loop from requests, while 100,000 keys keep changing.
import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLimiter, fileStore, memoryStore } from 'tokenweir';

const KEYS = 100_000;
const folder = mkdtempSync(`${tmpdir()}/tokenweir-`);

for (const [name, store] of Object.entries({ memory: memoryStore(), file: fileStore(`${folder}/state`) })) {
  const limiter = createLimiter({ store, limits: [{ name: 'spend', usd: 100, tokens: 1e9, per: 'month' }] });
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  for (let call = 0; call < 3 * KEYS; call++) {
    (await limiter.acquire({ key: call % KEYS, model: 'gpt-4.1', inputTokens: 100 })).settle({ outputTokens: 50 });
    if (call % 50 === 0) await sleep(1);
  }
  await limiter.close();
  console.log(
    `Event loop delay, ${name} store: p99 ${(delay.percentile(99) / 1e6).toFixed(1)} ms, longest ${(delay.max / 1e6).toFixed(1)} ms`,
  );
}
console.log(`The file is ${(statSync(`${folder}/state`).size / 1e6).toFixed(0)} MB.`);
rmSync(folder, { recursive: true });
