import { RecentMap } from '@tokenweir/common';

/** What tells calls to one model apart, such as their cap. */
type Kind = string | number | undefined;

/** What has been learned of one kind of call. It is its own link in a list, since each further object costs a cache miss. */
export class Lesson {
  model: string | undefined = undefined;
  kind: Kind = undefined;
  next: this | undefined = undefined;
}

/** What has been learned of each key's calls, by model and kind. Joining the three into one text cost 0.5 µs a look-up. */
export class ByKey<Value extends Lesson> {
  /** The first kind of call that each key made. The others follow it, the newest first. */
  readonly #firsts: RecentMap<Value>;
  readonly #maxKinds: number;
  readonly #create: () => Value;

  /** A key that makes more than `maxKinds` kinds of call forgets one of its oldest. */
  constructor(create: () => Value, maxKeys = 25_000, maxKinds = 8) {
    this.#firsts = new RecentMap(maxKeys);
    this.#maxKinds = maxKinds;
    this.#create = create;
  }

  find(key: string, model: string | undefined, kind: Kind): Value | undefined {
    return lessonFrom(this.#firsts.peek(key), model, kind);
  }

  /** Like `find`, but begins a value if there is none. */
  use(key: string, model: string | undefined, kind: Kind): Value {
    const begin = (): Value => Object.assign(this.#create(), { model, kind });
    const first = this.#firsts.use(key, begin);
    const known = lessonFrom(first, model, kind);
    if (known) return known;
    const added = Object.assign(begin(), { next: first.next });
    first.next = added;
    let last: Value | undefined = first;
    for (let count = 1; last && count < this.#maxKinds; count++) last = last.next;
    if (last) last.next = undefined;
    return added;
  }
}

function lessonFrom<Value extends Lesson>(
  first: Value | undefined,
  model: string | undefined,
  kind: Kind,
): Value | undefined {
  let lesson = first;
  while (lesson && (lesson.kind !== kind || lesson.model !== model)) lesson = lesson.next;
  return lesson;
}
