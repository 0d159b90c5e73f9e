import http from 'node:http';
import { json } from 'node:stream/consumers';
import { fakeClock } from 'tokenweir';
import { createUpstream } from 'tokenweir/upstream';
import { onTestFinished } from 'vitest';
import { chatRequest } from './chat.js';
import { providerReply } from './providers.js';
import { host, until } from './serve.js';

/**
 * A provider on loopback. `script` may answer a call itself, by writing to `res` or returning `[status, body, headers]`.
 * Otherwise it gets a normal reply.
 */
export async function startProvider(script = (_call, _res) => undefined) {
  const calls = [];
  const server = http.createServer(async (req, res) => {
    const call = { url: req.url, headers: req.headers, body: await json(req).catch(() => ({})), number: calls.length };
    calls.push(call);
    const scripted = await script(call, res);
    if (scripted === res) return;
    const [status, body = providerReply(call.url, call.body), headers = {}] = scripted ?? [200];
    const isStream = Array.isArray(body) && status === 200;
    res.writeHead(status, { 'content-type': isStream ? 'text/event-stream' : 'application/json', ...headers });
    res.end(isStream ? body.join('') : JSON.stringify(body));
  });
  return { url: await host(server), calls };
}

/** An upstream on a fake clock, with a target named a, b, ... for each provider. */
export function setUpUpstream(providers, { target = {}, ...options } = {}) {
  const clock = options.clock ?? fakeClock();
  const targets = providers.map(({ url, own }, index) => ({
    name: 'abc'[index],
    baseURL: `${url}/v1`,
    apiKey: `key-${'abc'[index]}`,
    ...target,
    ...own,
  }));
  const upstream = createUpstream({ targets, ...options, clock });
  onTestFinished(() => upstream.close());
  const ask = (body = {}, init = {}, fetch = upstream.fetch) =>
    fetch(`${targets[0].baseURL}/chat/completions`, {
      method: 'POST',
      body: JSON.stringify(chatRequest('hi', body)),
      ...init,
    });

  /** Moves the clock on in small steps until `promise` has settled. */
  async function elapse(promise) {
    let isDone = false;
    promise.finally(() => (isDone = true)).catch(() => {});
    await until(async () => isDone || (await clock.advance(100)));
    return promise;
  }
  return { upstream, clock, ask, elapse };
}
