import { createUpstream, type Upstream } from 'tokenweir/upstream';
import { type Job, type Provider, TOKENS_PER_MINUTE } from './provider.js';
import type { Strategy } from './simulate.js';

const BASE_URL = 'http://127.0.0.1/v1';

/**
 * `upstream.fetch` with no limits configured. The provider's headers tell its room as the call arrived, but come only
 * with the finished reply. Nothing goes over the network.
 */
export function throughUpstream(provider: Provider, onCreated?: (upstream: Upstream) => void): Strategy {
  return (clock, send) => {
    const jobs = new Map<string, Job>();
    async function simulatedFetch(_url: unknown, init?: RequestInit): Promise<Response> {
      const job = jobs.get(new Headers(init?.headers).get('job')!)!;
      const served = send(job);
      const room = Math.max(Math.floor(provider.room(clock.now())), 0);
      const headers = { 'x-ratelimit-limit-tokens': `${TOKENS_PER_MINUTE}`, 'x-ratelimit-remaining-tokens': `${room}` };
      if (!(await served)) return Response.json({ error: { code: 'rate_limit_exceeded' } }, { status: 429, headers });
      return Response.json({ usage: { prompt_tokens: job.input, completion_tokens: job.output } }, { headers });
    }
    const upstream = createUpstream({
      targets: [{ name: 'simulated', baseURL: BASE_URL, apiKey: false }],
      clock,
      fetch: simulatedFetch,
    });
    onCreated?.(upstream);

    let sent = 0;
    return async (arrival) => {
      const job = String(sent++);
      jobs.set(job, arrival);
      const messages = [{ role: 'user', content: ' word'.repeat(Math.max(arrival.estimate - 7, 0)) }];
      const body = JSON.stringify({ model: 'gpt-4.1', messages, max_tokens: arrival.cap });
      await upstream.fetch(`${BASE_URL}/chat/completions`, { method: 'POST', headers: { job }, body });
      jobs.delete(job);
    };
  };
}
