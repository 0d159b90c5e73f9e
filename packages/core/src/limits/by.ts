import { invalid } from '@tokenweir/common';
import type { Caller } from '../call.js';
import type { Secrets } from '../secrets.js';

/** How widely a limit is shared. A waiter blocks a wider limit only once its narrower ones have room. */
export const Reach = { key: 0, group: 1, everyone: 2 } as const;
export type Reach = (typeof Reach)[keyof typeof Reach];

/** Accepts `key`, `model` and `all` in any letter case. Any other name is a label's, and stays as it is. */
export function fieldNamed(name: string): string {
  return /^\s*(key|all|model)\s*$/i.test(name) ? name.trim().toLowerCase() : name;
}

/** Reads `key`, `model` or the label of that name. */
export function fieldOf(name: string): (caller: Caller) => string | undefined {
  if (name === 'key') return (caller) => caller.key;
  if (name === 'model') return (caller) => caller.model;
  return ({ labels }) => {
    const value = labels[name];
    if (value === undefined || value === null) return undefined;
    // Every object would read as "[object Object]", and so share one meter.
    if (typeof value === 'object') throw invalid(`labels.${name}`, 'a string or a number', typeof value);
    return String(value);
  };
}

export interface Sharing {
  /** The fields that tell its meters apart. There are none for `'all'`. */
  readonly by: readonly string[];
  readonly reach: Reach;
  /** Names the meter that a caller uses, among the limit's. */
  readonly scopeOf: (caller: Caller) => string;
}

/** Compiles a limit's `by`. */
export function compileBy(option: string, value: unknown, secrets: Secrets): Sharing {
  const names: unknown[] = [value].flat();
  if (names.length === 0 || !names.every((name): name is string => typeof name === 'string' && name.trim() !== '')) {
    throw invalid(option, "'key', 'all', 'model', a label's name or a list of these", value);
  }
  // The fields are sorted, so that stored state does not depend on the order of the list.
  const by = [...new Set(names.map(fieldNamed))].filter((name) => name !== 'all').sort();
  const isGrouped = by.some((name) => name !== 'model');
  const reach = by.includes('key') ? Reach.key : isGrouped ? Reach.group : Reach.everyone;

  const readers = by.map(fieldOf);
  const [only] = readers;
  if (only === undefined) return { by, reach, scopeOf: () => '' };
  if (readers.length === 1) return { by, reach, scopeOf: (caller) => secrets.scopeOf(only(caller) ?? '', by) };
  return {
    by,
    reach,
    scopeOf: (caller) => secrets.scopeOf(JSON.stringify(readers.map((read) => read(caller) ?? '')), by),
  };
}
