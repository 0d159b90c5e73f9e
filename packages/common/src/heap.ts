export interface HeapItem {
  /** Its place in the one heap that holds it, or -1. */
  heapIndex: number;
}

/** A binary heap whose items know their place, so that any of them can move or leave in logarithmic time. */
export class Heap<Item extends HeapItem> {
  readonly #items: Item[] = [];
  readonly #precedes: (a: Item, b: Item) => boolean;

  constructor(precedes: (a: Item, b: Item) => boolean) {
    this.#precedes = precedes;
  }

  get size(): number {
    return this.#items.length;
  }

  get first(): Item | undefined {
    return this.#items[0];
  }

  /** The first `count` items, in order. They stay in the heap. */
  firstOf(count: number): Item[] {
    const items: Item[] = [];
    for (let item = this.first; item && items.length < count; item = this.first) {
      this.remove(item);
      items.push(item);
    }
    for (const item of items) this.place(item);
    return items;
  }

  /** Adds `item`, or moves it after its order has changed. */
  place(item: Item): void {
    this.#sift(item, item.heapIndex === -1 ? this.#items.push(item) - 1 : item.heapIndex);
  }

  remove(item: Item): void {
    if (item.heapIndex === -1) return;
    const last = this.#items.pop()!;
    if (last !== item) this.#sift(last, item.heapIndex);
    item.heapIndex = -1;
  }

  #sift(item: Item, from: number): void {
    const items = this.#items;
    let index = from;
    while (index > 0 && this.#precedes(item, items[(index - 1) >> 1]!)) index = this.#fill(index, (index - 1) >> 1);
    for (let child = index * 2 + 1; child < items.length; child = index * 2 + 1) {
      if (child + 1 < items.length && this.#precedes(items[child + 1]!, items[child]!)) child++;
      if (!this.#precedes(items[child]!, item)) break;
      index = this.#fill(index, child);
    }
    items[index] = item;
    item.heapIndex = index;
  }

  /** Moves the item at `source` into `gap`, and returns the new gap. */
  #fill(gap: number, source: number): number {
    const item = this.#items[source]!;
    this.#items[gap] = item;
    item.heapIndex = gap;
    return source;
  }
}
