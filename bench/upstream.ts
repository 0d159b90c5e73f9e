import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createUpstream } from 'tokenweir/upstream';
import { compare, report, timed } from './support/compare.js';
import { corpora, promptsOf } from './support/corpus.js';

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
const prompts = promptsOf(corpora.English(), 2048);

const round = (send: typeof fetch) => (): Promise<number> =>
  timed(prompts.length, async () => {
    for (const prompt of prompts) {
      const body = JSON.stringify({ model: 'gpt-4.1', messages: [{ role: 'user', content: Math.random() + prompt }] });
      await (await send(`${baseURL}/chat/completions`, { method: 'POST', body })).json();
    }
  });
const { tokenweir, plain } = await compare({ tokenweir: round(upstream.fetch), plain: round(fetch) }, 15);
report('A 2 KB call on loopback through `upstream.fetch`', 'µs', tokenweir, 'plain `fetch`', plain);
server.close().closeAllConnections();
