import { invalid } from '@tokenweir/common';
import { distance } from 'fastest-levenshtein';
import type { Labels } from '../call.js';
import type { Limit } from './limit.js';

const FIELDS = ['key', 'model'];

/** Names that differ only in letter case, separators or a final "id" or "s" are meant to be the same. */
const stem = (name: string): string => name.toLowerCase().replace(/[\s_-]|(?<=...)(id|s)$/g, '');
const sorted = (name: string): string => [...name].sort().join('');

/** Whether two names are the same but for a swap of two letters. */
function isSwap(one: string, other: string): boolean {
  return sorted(one) === sorted(other) && distance(one, other) <= 2;
}

function nearestTo(name: string, others: readonly string[]): string | undefined {
  const own = stem(name);
  // Real words such as "mode" are one letter from a field's name, so for those only a swap counts.
  return (
    others.find((other) => isSwap(own, stem(other)) || (own.length > 4 && distance(own, stem(other)) === 1)) ??
    FIELDS.find((field) => isSwap(own, field))
  );
}

/**
 * Throws if a call lacks a label that a limit goes by, but has one that is spelt nearly the same. Every tenant would
 * otherwise share one meter, or pass the limit by.
 */
export function checkSpelling({ name: limitName, labels: wanted }: Limit, labels: Labels): void {
  for (const name of wanted) {
    if (name in labels) continue;
    const near = nearestTo(
      name,
      Object.keys(labels).filter((label) => !wanted.includes(label)),
    );
    if (near === undefined) continue;
    const expected = `spelt as the call spells it, which has '${near}' (if both are meant, pass the other as undefined)`;
    throw invalid(`each label of limit "${limitName}"`, expected, name);
  }
}
