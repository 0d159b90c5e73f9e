/** Long jobs, cut up so that the app's requests get a turn in between. */

import { setImmediate as nextTurn } from 'node:timers/promises';

/** About a millisecond of work. */
const SLICE = 4000;

export async function visitEach<Item>(items: Iterable<Item>, visit: (item: Item) => void): Promise<void> {
  let visited = 0;
  for (const item of items) {
    visit(item);
    if (++visited % SLICE === 0) await nextTurn();
  }
}

/** A merge sort. */
export async function sorted<Item>(
  items: readonly Item[],
  compare: (one: Item, other: Item) => number,
): Promise<Item[]> {
  if (items.length <= SLICE / 2) {
    await nextTurn();
    return items.toSorted(compare);
  }
  const half = items.length >> 1;
  const [left, right] = [await sorted(items.slice(0, half), compare), await sorted(items.slice(half), compare)];
  const merged = new Array<Item>(items.length);
  for (let [index, one, other] = [0, 0, 0]; index < merged.length; index++) {
    const isLeftNext = other === right.length || (one < left.length && compare(left[one]!, right[other]!) <= 0);
    merged[index] = isLeftNext ? left[one++]! : right[other++]!;
    if (index % SLICE === SLICE - 1) await nextTurn();
  }
  return merged;
}
