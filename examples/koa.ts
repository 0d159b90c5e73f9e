// A streaming chat API on Koa. Usage is read from the stream as it goes by.
import { Readable } from 'node:stream';
import { bodyParser } from '@koa/bodyparser';
import Koa from 'koa';
import OpenAI from 'openai';
import { rateLimit } from 'tokenweir/koa';
import { announce, host, port, provider } from './support/environment.js';

const openai = new OpenAI(provider);
const app = new Koa();

app.use(bodyParser({ jsonLimit: '10mb' }));
app.use(rateLimit({ limits: [{ requests: 60, tokens: 40_000, concurrency: 5 }] }));

app.use(async (ctx) => {
  const request = ctx.request.body as unknown as OpenAI.ChatCompletionCreateParams;
  const { signal } = ctx.state.tokenweir;
  const answer = await openai.chat.completions
    .create({ ...request, stream: true, stream_options: { include_usage: true } }, { signal })
    .asResponse();
  ctx.type = 'text/event-stream';
  ctx.body = Readable.from(answer.body ?? []);
});

const server = app.listen(port, host, () => announce(server.address()));
