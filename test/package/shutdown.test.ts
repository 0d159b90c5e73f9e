import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { createLimiter, fileStore } from 'tokenweir';
import { expect, test } from 'vitest';
import { freePort } from '../../bench/support/redis-server.js';
import { chatChunk, chatEnd, chatRequest } from '../support/chat.js';
import { leftOf } from '../support/limiter.js';
import { root, startNode } from '../support/processes.js';
import { send } from '../support/serve.js';
import { scaled } from '../support/soak.js';
import { scratchFile } from '../support/stores.js';

const recipes = [...readFileSync(join(root, 'docs/shutdown.md'), 'utf8').matchAll(/```ts\n(.*?)```/gs)];

/** A reply that reports its usage only some time after the signal. */
const REPLY = `
  import { PassThrough } from 'node:stream';
  function reply() {
    const stream = new PassThrough();
    stream.write(${JSON.stringify(chatChunk('Hi'))});
    process.once('SIGTERM', () => setTimeout(() => stream.end(${JSON.stringify(chatEnd(1000, 500))}), 100));
    return stream;
  }`;

const BUDGET = "{ name: 'spend', usd: 50, per: 'month' }";

test.each(
  [
    ['Express', 0, 'app.use((req, res) => reply().pipe(res));'],
    ['Koa', 1, 'app.use((ctx) => { ctx.body = reply(); });'],
    ['Fastify', 2, "app.post('/*', async () => reply());"],
  ].flatMap(([name, index, routes]) => [
    { name, index, routes, limit: BUDGET, left: 49.97 },
    { name, index, routes, limit: "{ name: 'rate', requests: 60 }", left: 50 },
  ]),
)(
  "the docs' recipe for $name lets five open streams finish on SIGTERM under $limit, and charges them exactly",
  async ({ name, index, routes, limit, left }) => {
    const port = await freePort();
    const program = recipes[index][1]
      .replace(BUDGET, limit)
      .replace('// Your routes go here.', REPLY + routes)
      .replace('listen(3000)', `listen(${port}, '127.0.0.1')`)
      .replace('port: 3000', `port: ${port}, host: '127.0.0.1'`);
    const file = join(root, `.cache/shutdown/${name}.mjs`);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, `${program}\nsetTimeout(() => console.log('ready'));`);
    const cwd = dirname(scratchFile());
    const server = startNode([file], { cwd });
    await server.printed(/ready/);

    const body = chatRequest('hi', { stream: true, max_tokens: 30_000 });
    // The process would otherwise wait five seconds for its idle connections.
    const headers = scaled({ connection: 'close' }, {});
    const responses = await Promise.all(
      Array.from({ length: 5 }, () => send(`http://127.0.0.1:${port}/v1/chat/completions`, body, { headers }).head),
    );
    server.child.kill('SIGTERM');
    const [bodies] = await Promise.all([Promise.all(responses.map(text)), once(server.child, 'close')]);
    expect([bodies, await server.exitCode()]).toEqual([Array(5).fill(chatChunk('Hi') + chatEnd(1000, 500)), 0]);

    const store = fileStore(join(cwd, 'limits.state'));
    const limiter = createLimiter({ store, limits: [{ name: 'spend', usd: 50, per: 'month' }] });
    expect(await leftOf(limiter, { key: '127.0.0.1' })).toEqual([left]);
    await limiter.close();
  },
);
