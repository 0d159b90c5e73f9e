// The memory of open streams and of large uploads. `tsx bench/memory.ts Hono` measures one server alone.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { type ClientRequest, createServer, request, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as pause } from 'node:timers/promises';
import type { Memory, Setup } from './memory-server.js';
import { seeded } from './support/random.js';
import { CHUNK_ENVELOPE } from './support/replies.js';

const FRAMEWORKS = ['Express', 'Koa', 'Fastify', 'Hono', 'fetch', 'Express with upstream'] as const;
const STREAMS = 300;
/** The output sample is at its fullest just before 512 events. */
const EVENTS = 500;
const EVENTS_PER_WRITE = 10;
const UPLOADS = 40;
const UPLOAD_BYTES = 30e6;

const random = seeded(1);
const letters = (length: number): string =>
  random()
    .toString(36)
    .slice(2, 2 + length);
const prompt = JSON.stringify({ model: 'gpt-4.1', stream: true, messages: [{ role: 'user', content: 'Hello' }] });

function event(): string {
  const chunk = {
    ...CHUNK_ENVELOPE,
    choices: [{ index: 0, delta: { content: ` ${letters(5)}` }, logprobs: null, finish_reason: null }],
    usage: null,
    obfuscation: letters(8),
  };
  return `data: ${JSON.stringify(chunk)}\n\n`;
}

async function stream(response: ServerResponse): Promise<void> {
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  for (let sent = 0; sent < EVENTS; sent += EVENTS_PER_WRITE) {
    response.write(Array.from({ length: EVENTS_PER_WRITE }, event).join(''));
    await pause(1);
  }
}

const provider = createServer((_request, response) => stream(response));
await once(provider.listen(0, '127.0.0.1'), 'listening');

interface Server {
  post(headers: Record<string, string | number>): ClientRequest;
  memory(): Promise<Memory>;
}

async function withServer<Result>(setup: Omit<Setup, 'provider'>, work: (server: Server) => Promise<Result>) {
  const url = `http://127.0.0.1:${(provider.address() as AddressInfo).port}`;
  const child = fork(new URL('memory-server.ts', import.meta.url), [JSON.stringify({ ...setup, provider: url })], {
    execArgv: [...process.execArgv, '--expose-gc'],
  });
  child.on('exit', (code) => code && process.exit(code));
  const [port] = await once(child, 'message');
  try {
    return await work({
      post: (headers) =>
        request(`http://127.0.0.1:${port}/v1/chat/completions`, {
          method: 'POST',
          headers: { 'content-type': 'application/x-json', ...headers },
        }).on('error', () => {}),
      memory: async () => child.send('memory') && (await once(child, 'message'))[0],
    });
  } finally {
    child.kill();
  }
}

/** Resolves once the client has had every event. The stream stays open. */
function openStream(server: Server): Promise<void> {
  const length = event().length * EVENTS;
  return new Promise((resolve) => {
    let received = 0;
    const onData = (chunk: Buffer): void => {
      received += chunk.length;
      if (received > length * 0.99) resolve();
    };
    server
      .post({ tenant: 'a' })
      .end(prompt)
      .on('response', (response) => response.on('data', onData).on('error', () => {}));
  });
}

/** The first streams load and compile what all of them share, so only the later ones count. */
async function kilobytesPerStream(server: Server): Promise<number> {
  async function open(count: number): Promise<number> {
    await Promise.all(Array.from({ length: count }, () => openStream(server)));
    return (await server.memory()).live;
  }
  const before = await open(100);
  return ((await open(STREAMS)) - before) / STREAMS / 1000;
}

const upload = Buffer.alloc(UPLOAD_BYTES, Buffer.of(0, 0xff));

/** The uploads lack their last byte, so that those which are not refused stay in memory until it is measured. */
async function megabytesOfUploads(server: Server, tenant: string): Promise<string> {
  await openStream(server);
  const before = await server.memory();
  const send = (): Promise<unknown> =>
    new Promise((resolve) => {
      const sending = server.post({ tenant, 'content-length': UPLOAD_BYTES + 1 });
      sending.on('response', resolve).write(upload, resolve);
    });
  await Promise.all(Array.from({ length: UPLOADS }, send));
  await pause(1000);
  const after = await server.memory();
  const growth = (field: keyof Memory): number => Math.round((after[field] - before[field]) / 1e6);
  return `${growth('live')} MB live, ${growth('peakRss')} MB more at peak`;
}

const asked = process.argv.slice(2);
console.log('| Server | A stream without tokenweir | With it | Uploads over the limit | Uploads within it |');
console.log('|---|---|---|---|---|');
for (const framework of FRAMEWORKS.filter((name) => asked.length === 0 || asked.includes(name))) {
  const cells: string[] = [framework];
  for (const isLimited of [false, true])
    cells.push(`${(await withServer({ framework, isLimited }, kilobytesPerStream)).toFixed(1)} KB`);
  for (const tenant of ['spent', 'a'])
    cells.push(await withServer({ framework, isLimited: true }, (server) => megabytesOfUploads(server, tenant)));
  console.log(`| ${cells.join(' | ')} |`);
}
provider.close().closeAllConnections();
