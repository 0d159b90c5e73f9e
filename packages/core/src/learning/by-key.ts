import { RecentMap } from '@tokenweir/common';

/** What tells calls to one model apart, such as their cap. */
type Kind = string | number | undefined;

interface Entry<Value> {
  readonly model: string | undefined;
  readonly kind: Kind;
  readonly value: Value;
}

const noEntries = (): never[] => [];

/** What has been learned of each key's calls, by model and kind. Joining the three into one text cost 0.5 µs a look-up. */
export class ByKey<Value> {
  readonly #entries: RecentMap<Entry<Value>[]>;
  readonly #maxKinds: number;
  readonly #create: () => Value;

  /** A key that makes more than `maxKinds` kinds of call forgets the kind that it began with longest ago. */
  constructor(create: () => Value, maxKeys = 25_000, maxKinds = 8) {
    this.#entries = new RecentMap(maxKeys);
    this.#maxKinds = maxKinds;
    this.#create = create;
  }

  find(key: string, model: string | undefined, kind: Kind): Value | undefined {
    return valueIn(this.#entries.peek(key), model, kind);
  }

  /** Like `find`, but begins a value if there is none. */
  use(key: string, model: string | undefined, kind: Kind): Value {
    const entries = this.#entries.use(key, noEntries);
    const known = valueIn(entries, model, kind);
    if (known) return known;
    const value = this.#create();
    if (entries.push({ model, kind, value }) > this.#maxKinds) entries.shift();
    return value;
  }
}

function valueIn<Value>(entries: Entry<Value>[] | undefined, model: string | undefined, kind: Kind): Value | undefined {
  if (entries) for (const entry of entries) if (entry.kind === kind && entry.model === model) return entry.value;
  return undefined;
}
