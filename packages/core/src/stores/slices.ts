/** The next `count` items, or all that are left. */
export function take<Item>(items: Iterator<Item>, count: number): Item[] {
  const taken: Item[] = [];
  for (let next = items.next(); !next.done; next = items.next()) if (taken.push(next.value) === count) break;
  return taken;
}

/** A map's entries, `size` at a time. It gives as many as there are now, however many more come meanwhile. */
export function* slicesOf<Key, Value>(map: ReadonlyMap<Key, Value>, size: number): Generator<[Key, Value][]> {
  const entries = map.entries();
  for (let left = map.size; left > 0; left -= size) yield take(entries, size);
}
