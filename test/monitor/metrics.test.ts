import { spawnSync } from 'node:child_process';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { Registry } from 'prom-client';
import { openTelemetryMetrics, prometheusMetrics } from 'tokenweir/monitor';
import { expect, test } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { frameworks } from '../support/frameworks.js';
import { collect, input, setUp, track } from '../support/limiter.js';
import { findProgram } from '../support/programs.js';
import { serve } from '../support/serve.js';
import { setUpUpstream, startProvider } from '../support/upstream.js';

async function withTraffic(attach) {
  const { limiter } = setUp([{ name: 'te"n\nant', concurrency: 1 }]);
  collect(limiter, 'warning');
  const flaky = await startProvider(({ number }) => (number === 0 ? [500, {}] : undefined));
  const { upstream, ask, elapse } = setUpUpstream([flaky]);
  attach({ app: limiter, upstream: upstream.limiter });
  await elapse(ask());
  (await limiter.acquire({ model: 'gpt-4.1' })).settle({ inputTokens: 1000, cacheReadTokens: 400, outputTokens: 50 });
  for (let junk = 0; junk < 500; junk++)
    (await limiter.acquire(input(1, { key: `secret-${junk}`, model: `m${junk}` }))).settle({ inputTokens: 1 });
  (await limiter.acquire(input(1, { model: 'my "secret"\nprompt' }))).settle({ inputTokens: 1 });
  await limiter.acquire();
  limiter.tryAcquire();
  track(limiter.acquire({ priority: 'low' }));
}

async function prometheusText() {
  const registry = new Registry();
  await withTraffic((limiters) => prometheusMetrics(limiters, registry));
  return registry.metrics();
}

test('prom-client gets every figure, with bounded labels and none of what clients wrote', async () => {
  const text = await prometheusText();
  expect(text.split('\n')).toEqual(
    expect.arrayContaining([
      'tokenweir_decisions_total{limiter="app",decision="admitted",priority="normal",code="",limit=""} 503',
      'tokenweir_decisions_total{limiter="app",decision="refused",priority="normal",code="rate_limit_exceeded",limit="te\\"n\\nant"} 1',
      'tokenweir_tokens_total{limiter="app",model="gpt-4.1",type="cached_input"} 400',
      'tokenweir_spend_usd_total{limiter="app",model="gpt-4.1"} 0.0018',
      'tokenweir_upstream_attempts_total{limiter="upstream",target="a",kind="retry"} 1',
      'tokenweir_wait_seconds_count{limiter="app",priority="normal"} 503',
      'tokenweir_queue_depth{limiter="app",priority="low"} 1',
      'tokenweir_store_up{limiter="app"} 1',
    ]),
  );
  expect([new Set(text.match(/model="[^"]*"/g)).size, text.includes('secret')]).toEqual([51, false]);
});

test('promtool accepts the metrics', async ({ skip }) => {
  const promtool = findProgram('promtool');
  skip(!promtool, 'needs promtool');
  const { status, stderr } = spawnSync(promtool, ['check', 'metrics'], { input: await prometheusText() });
  expect([status, String(stderr)]).toEqual([0, '']);
});

test('OpenTelemetry gets the same figures', async () => {
  const reader = new (class extends MetricReader {})();
  await withTraffic((limiters) =>
    openTelemetryMetrics(limiters, new MeterProvider({ readers: [reader] }).getMeter('test')),
  );
  const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0];
  const sumOf = (name) =>
    metrics
      .find(({ descriptor }) => descriptor.name === `tokenweir.${name}`)
      .dataPoints.reduce((sum, { value }) => sum + (value.count ?? value), 0);
  expect(['decisions', 'tokens', 'upstream_attempts', 'wait', 'queue_depth'].map(sumOf)).toEqual([
    506, 1601, 2, 505, 1,
  ]);
});

test("a request that a route admits again counts once, and a corrected estimate leaves other models' figures alone", async () => {
  const routes = { '/resized': { estimate: { inputTokens: 50 } } };
  const handler = ({ body }) => (body.model === 'gpt-4o' ? { status: 500 } : { body: chatReply(20, 30) });
  const app = await serve(frameworks[1], { limits: [{ tokens: 40_000 }] }, { routes, handler });
  const registry = new Registry();
  prometheusMetrics(app.limiter, registry);
  await app.post(chatRequest('hi', { model: 'gpt-4o' }));
  await app.idle();
  app.seen[0].lease.settle({ inputTokens: 8, outputTokens: 1 });
  await app.post(undefined, { path: '/resized' });
  await app.idle();
  expect((await registry.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'tokenweir_decisions_total{limiter="default",decision="admitted",priority="normal",code="",limit=""} 2',
      'tokenweir_tokens_total{limiter="default",model="gpt-4.1",type="output"} 30',
    ]),
  );
});
