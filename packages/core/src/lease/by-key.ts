import { RecentMap } from '@tokenweir/common';
import type { Caller } from '../call.js';

const MAX_KEYS = 10_000;
/** A key that makes more kinds of call than this forgets the kind that it began with longest ago. */
const MAX_KINDS = 8;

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
  readonly #entries = new RecentMap<Entry<Value>[]>(MAX_KEYS);
  readonly #create: () => Value;

  constructor(create: () => Value) {
    this.#create = create;
  }

  find({ key, model }: Caller, kind: Kind): Value | undefined {
    return this.#entries.peek(key)?.find((entry) => entry.model === model && entry.kind === kind)?.value;
  }

  /** Like `find`, but begins a value if there is none. */
  use({ key, model }: Caller, kind: Kind): Value {
    const entries = this.#entries.use(key, noEntries);
    const known = entries.find((entry) => entry.model === model && entry.kind === kind);
    if (known) return known.value;
    const value = this.#create();
    if (entries.push({ model, kind, value }) > MAX_KINDS) entries.shift();
    return value;
  }
}
