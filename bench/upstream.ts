import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createUpstream } from 'tokenweir/upstream';
import { compare, report, timed } from './support/compare.js';
import { corpora, promptsOf } from './support/corpus.js';

const CALLS = 500;

const reply = JSON.stringify({
  choices: [{ message: { content: 'Hello' } }],
  usage: { prompt_tokens: 500, completion_tokens: 5 },
});
const headers = {
  'content-type': 'application/json',
  'x-ratelimit-limit-tokens': 1e12,
  'x-ratelimit-remaining-tokens': 1e12 - 505,
};
const server = createServer((req, res) => req.resume().on('end', () => res.writeHead(200, headers).end(reply)));
await once(server.listen(0, '127.0.0.1'), 'listening');
const baseURL = `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`;
const upstream = createUpstream({ targets: [{ name: 'local', baseURL, apiKey: false }] });

for (const kilobytes of [2, 20]) {
  const prompts = promptsOf(corpora.English(), kilobytes * 1024);
  const round = (send: typeof fetch) => (): Promise<number> =>
    timed(CALLS, async () => {
      for (let call = 0; call < CALLS; call++) {
        const content = Math.random() + prompts[call % prompts.length]!;
        const body = JSON.stringify({ model: 'gpt-4.1', messages: [{ role: 'user', content }] });
        await (await send(`${baseURL}/chat/completions`, { method: 'POST', body })).json();
      }
    });
  const rounds = { tokenweir: round(upstream.fetch), plain: round(fetch) };
  // V8 takes some thousands of calls to optimise `fetch`.
  await compare(rounds, 7);
  const { tokenweir, plain } = await compare(rounds, 11);
  report(`A ${kilobytes} KB call on loopback through \`upstream.fetch\``, 'µs', tokenweir, 'plain `fetch`', plain);
}
server.close().closeAllConnections();
