import { invalid } from '@tokenweir/common';
import { distance } from 'fastest-levenshtein';
import type { Labels } from '../call.js';

const FIELDS = ['key', 'model', 'all'];

/** Names that differ only in letter case and separators are the same name. */
const plain = (name: string): string => name.toLowerCase().replace(/[\s_-]/g, '');

function isNear(one: string, other: string): boolean {
  const sorted = (name: string): string => [...name].sort().join('');
  const [a, b] = [plain(one), plain(other)];
  return sorted(a) === sorted(b) || distance(a, b) <= (Math.min(a.length, b.length) >= 5 ? 2 : 1);
}

/**
 * Throws if a call lacks a label that a limit goes by, but has one that is spelt nearly the same. Every tenant would
 * otherwise share one meter, or pass the limit by. A label that is there as `undefined` is not misspelt.
 */
export function checkSpelling(limitName: string, wanted: readonly string[], labels: Labels): void {
  for (const name of wanted) {
    if (name in labels) continue;
    const meant = [...Object.keys(labels), ...FIELDS].find((other) => !wanted.includes(other) && isNear(name, other));
    if (meant === undefined) continue;
    throw invalid(`each field that limit "${limitName}" goes by`, `one that the call has, such as '${meant}'`, name);
  }
}
