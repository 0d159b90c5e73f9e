import { compare, type Round, report, timed } from './support/compare.js';
import { startServer } from './support/server-process.js';
import { fetching, upstreamFetch } from './work/fetching.js';

const CALLS = 500;

const provider = await startServer(new URL('gateway-provider.ts', import.meta.url));
const throughUpstream = upstreamFetch(provider.port);

for (const kilobytes of [2, 20]) {
  function roundOf(send: typeof fetch): Round {
    const work = fetching(send, provider.port, 1, kilobytes * 1000);
    return () => timed(CALLS, () => work(CALLS));
  }
  const rounds = { tokenweir: roundOf(throughUpstream), plain: roundOf(fetch) };
  // V8 takes some thousands of calls to optimise `fetch`.
  await compare(rounds, 7);
  const { tokenweir, plain } = await compare(rounds, 11);
  report(`A ${kilobytes} KB call on loopback through \`upstream.fetch\``, 'µs', tokenweir, 'plain `fetch`', plain);
}
provider.stop();
