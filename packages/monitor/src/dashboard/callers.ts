import { RecentMap, shorten } from '@tokenweir/common';
import type { Caller, Labels } from '@tokenweir/core';
import { Activity } from './activity.js';

/** At least this many keys are remembered, and twice that at most. So are as many values of each label that a limit is shared by. */
const MAX_CALLERS = 100_000;
/** A record keeps this many labels, as an app may pass on all that a client sent. */
const MAX_LABELS = 32;

/** A key, or one value of a label. */
export interface Owner {
  /** It is `'key'`, or the name of the label. */
  readonly field: string;
  readonly value: string;
}

/** All that one caller has done in this process, since it was first seen. Times are in milliseconds since 1970. */
export class CallerRecord extends Activity {
  readonly firstSeenAt: number;
  lastSeenAt: number;
  /** These are those of its latest request. */
  labels: Labels = {};
  model: string | undefined = undefined;
  /** Its latest refusal by a limit. One for lack of money counts only until it is served again. */
  refusal: { readonly limit: string; readonly at: number; readonly isForMoney: boolean } | undefined = undefined;

  constructor(now: number) {
    super();
    this.firstSeenAt = this.lastSeenAt = now;
  }

  noteOutcome(refusal: CallerRecord['refusal']): void {
    if (refusal || this.refusal?.isForMoney) this.refusal = refusal;
  }

  noteCaller({ labels, model }: Caller, now: number): void {
    this.lastSeenAt = now;
    if (model !== this.model) this.model = model && shorten(model);
    if (isWithin(labels, this.labels) && isWithin(this.labels, labels)) return;
    const kept = Object.entries(labels).slice(0, MAX_LABELS);
    this.labels = Object.fromEntries(kept.map(([name, value]) => [shorten(name), shortened(value)]));
  }
}

function isWithin(some: Labels, all: Labels): boolean {
  for (const name in some) if (some[name] !== all[name]) return false;
  return true;
}

function shortened(value: Labels[string]): Labels[string] {
  if (typeof value === 'string') return shorten(value);
  return typeof value === 'number' || typeof value === 'boolean' ? value : undefined;
}

/** The records of one field, by its value. */
type Records = RecentMap<CallerRecord>;

/** The latest callers, by key and by label. */
export class Callers {
  readonly keys: Records = new RecentMap(MAX_CALLERS);
  readonly byField: Map<string, Records> = new Map([['key', this.keys]]);

  find({ field, value }: Owner): CallerRecord | undefined {
    return this.byField.get(field)?.peek(value);
  }

  under(field: string): Records {
    return this.byField.get(field) ?? this.byField.set(field, new RecentMap(MAX_CALLERS)).get(field)!;
  }
}
