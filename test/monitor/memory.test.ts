import { Registry } from 'prom-client';
import { memoryStore } from 'tokenweir';
import { prometheusMetrics } from 'tokenweir/monitor';
import { expect, test } from 'vitest';
import { watch } from '../support/dashboard.js';
import { heapUsed } from '../support/heap.js';
import { input, setUp } from '../support/limiter.js';

const MB = 1024 ** 2;

/** V8 keeps the whole megabyte for as long as this slice of it lives. */
const sliceOf = (index) => Buffer.alloc(MB, `client-${index}-`).toString().slice(0, 40);

test.each([
  ['keys that are slices', (index) => ({ key: sliceOf(index) })],
  ['models that are slices', (index) => ({ key: index, model: sliceOf(index) })],
  ['labels that are slices', (index) => ({ key: index, labels: { team: sliceOf(index) } })],
  ['long names of labels', (index) => ({ key: index, labels: { [String(index).padEnd(MB, 'x')]: 1 } })],
])('the dashboard and the metrics keep little of %s', async (_name, callOf) => {
  const { limiter } = setUp([{ tokens: 1e9, by: 'all' }], { store: memoryStore() });
  limiter.on('warning', () => {});
  const { view } = watch(limiter);
  prometheusMetrics(limiter, new Registry());
  const call = (fields) => limiter.tryAcquire(input(1, fields)).lease.settle({ inputTokens: 1, outputTokens: 0 });
  call({ model: 'gpt-4.1' });
  const before = heapUsed();
  for (let index = 0; index < 30; index++) call(callOf(index));
  // V8 frees the names of properties only at the second collection.
  heapUsed();
  expect((heapUsed() - before) / MB).toBeLessThan(10);
  expect((await view()).totals.served).toBe(31);
});
