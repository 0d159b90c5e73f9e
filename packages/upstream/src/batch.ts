import {
  checkFields,
  checkType,
  type Duration,
  deferred,
  invalid,
  toMilliseconds,
  wholeNumber,
} from '@tokenweir/common';
import type { Lease, Priority } from '@tokenweir/core';
import { currentContext, enableContext, runWith } from '@tokenweir/core/context';
import { checkCall } from '@tokenweir/core/internal';
import { leasesOf } from './caller.js';

export type BatchResult<Value> =
  { readonly ok: true; readonly value: Value } | { readonly ok: false; readonly error: unknown };

export interface BatchProgress {
  readonly done: number;
  /** How many of those that are done have failed. */
  readonly failed: number;
  /** The number of items. It is `undefined` unless they are an array or a set. */
  readonly total: number | undefined;
}

export interface BatchOptions {
  /** Default 8. */
  concurrency?: number;
  /** Default `'low'`. */
  priority?: Priority;
  /** How long each call may wait for quota. Default `'10m'`. */
  maxWait?: Duration;
  /** Who pays under `caller: 'context'`. The default is the current lease. */
  lease?: Lease;
  /** Stops the batch. The results so far are kept, and items that were cut off have the abort's reason as their error. */
  signal?: AbortSignal;
  onProgress?: (progress: BatchProgress) => void;
}

export interface EmbeddingOptions extends BatchOptions {
  /** Inputs per request. Default 32. */
  size?: number;
}

export type Items<Item> = Iterable<Item> | AsyncIterable<Item>;

const FIELDS = ['concurrency', 'priority', 'maxWait', 'lease', 'signal', 'onProgress'];

/** Runs `work` on groups of `size` items. It gives one value per item, or fails for them all. */
async function inGroups<Item, Value>(
  items: Items<Item>,
  size: number,
  work: (group: Item[], index: number) => Promise<readonly Value[]>,
  options: BatchOptions,
): Promise<BatchResult<Value>[]> {
  checkFields('the batch options', options, FIELDS);
  checkType('onProgress', options.onProgress, 'function');
  if (typeof items !== 'object' || !items || !(Symbol.iterator in items || Symbol.asyncIterator in items)) {
    throw invalid('items', 'an array or another iterable', typeof items);
  }
  const { lease = currentContext()?.lease, signal, onProgress } = options;
  leasesOf(lease);
  enableContext();
  const concurrency = wholeNumber('concurrency', options.concurrency ?? 8, 1);
  checkCall({ priority: options.priority });
  const settings = {
    signal,
    priority: options.priority ?? 'low',
    maxWaitMs: toMilliseconds('maxWait', options.maxWait ?? '10m'),
  };
  const total = Array.isArray(items) ? items.length : items instanceof Set ? items.size : undefined;

  const results: BatchResult<Value>[] = [];
  let started = 0;
  let done = 0;
  let failed = 0;
  let hasWarned = false;
  async function run(group: Item[]): Promise<void> {
    const first = started;
    started += group.length;
    try {
      const values = await runWith({ lease, batch: settings }, () => work(group, first));
      for (const [index, value] of values.entries()) results[first + index] = { ok: true, value };
    } catch (error) {
      for (const index of group.keys()) results[first + index] = { ok: false, error };
      failed += group.length;
    }
    done += group.length;
    try {
      onProgress?.({ done, failed, total });
    } catch (error) {
      // Results that were paid for are not thrown away over a progress bar.
      const message = `onProgress threw, so it has missed a step. The batch goes on. Catch its errors. ${error}`;
      if (!hasWarned) process.emitWarning(message, { type: 'TokenweirWarning', code: 'listener_failed' });
      hasWarned = true;
    }
  }

  const running = new Set<Promise<void>>();
  let onFree: (() => void) | undefined;
  let group: Item[] = [];
  function start(): void {
    const task = run(group).then(() => running.delete(task) && onFree?.()) as Promise<void>;
    running.add(task);
    group = [];
  }
  async function feed(): Promise<void> {
    for await (const item of items) {
      if (signal?.aborted) return;
      if (group.push(item) === size) start();
      if (running.size >= concurrency)
        await new Promise<void>((resolve) => {
          onFree = resolve;
        });
    }
    if (group.length > 0 && !signal?.aborted) start();
  }
  const aborted = deferred<unknown>();
  signal?.addEventListener('abort', aborted.resolve);
  if (signal?.aborted) aborted.resolve(undefined);
  let broken: BatchResult<Value> | undefined;
  try {
    // An iterable may be idle for ever, so an abort does not wait for its next item.
    await Promise.race([feed(), aborted.promise]);
  } catch (error) {
    // Results that were paid for are kept. The iterable's error follows them, in the place of the item that it did not give.
    if (group.length > 0) start();
    broken = { ok: false, error };
  } finally {
    signal?.removeEventListener('abort', aborted.resolve);
    await Promise.all(running);
  }
  if (broken) return [...results, broken];
  while (results.length < (total ?? started + group.length)) results.push({ ok: false, error: signal?.reason });
  return results;
}

/** Runs `work` for each item, some at a time and at low priority. Gives a result or an error for each, in order. */
export async function batch<Item, Value>(
  items: Items<Item>,
  work: (item: Item, index: number) => Value | PromiseLike<Value>,
  options: BatchOptions = {},
): Promise<BatchResult<Value>[]> {
  if (typeof work !== 'function') throw invalid('the work of batch()', 'a function', work);
  return inGroups(items, 1, async ([item], index) => [await work(item!, index)], options);
}

/** Like `batch`, with many inputs packed into each request. `embed` gives one vector for each of its inputs, in order. */
export async function batchEmbeddings<Item, Vector>(
  inputs: Items<Item>,
  embed: (inputs: Item[]) => PromiseLike<readonly Vector[]>,
  { size = 32, ...options }: EmbeddingOptions = {},
): Promise<BatchResult<Vector>[]> {
  if (typeof embed !== 'function') throw invalid('the work of batchEmbeddings()', 'a function', embed);
  async function work(group: Item[]): Promise<readonly Vector[]> {
    const vectors = await embed(group);
    if (vectors?.length !== group.length)
      throw invalid('the number of vectors', `${group.length}, one per input`, vectors?.length);
    return vectors;
  }
  return inGroups(inputs, wholeNumber('size', size, 1), work, options);
}
