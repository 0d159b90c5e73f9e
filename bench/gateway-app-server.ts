// The server side of `gateway-app.ts`: the built command, in a process that can be asked what it has used.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { answer } from './support/serve.js';

const delay = monitorEventLoopDelay({ resolution: 5 });
delay.enable();

function longestPauseMs(): number {
  const { max } = delay;
  delay.reset();
  return max / 1e6;
}

answer({ longestPauseMs }, Number(process.env.PORT));
await import(new URL('../apps/gateway/dist/cli.js', import.meta.url).href);
