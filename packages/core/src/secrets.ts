import { copyOf, digestOf, isDigest, listsSecret, looksSecret, nameOf } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import type { Caller, Labels } from './call.js';

const MAX_REMEMBERED = 10_000;

/** Keeps keys that are secrets out of stores and events. `when` and amount functions still get the key as it was given. */
export class Secrets {
  /** Whether every key is a secret, whatever it looks like. */
  coversAllKeys: boolean;
  /** The keys behind the digests that events have shown. */
  #keys: LRUCache<string, string> | undefined;

  constructor(coversAllKeys: boolean) {
    this.coversAllKeys = coversAllKeys;
  }

  /** The name under which a store keeps a meter. A name that has been through here comes back unchanged. */
  scopeOf(text: string, by: readonly string[]): string {
    const isSecret =
      (by.length > 1 ? listsSecret(text) : looksSecret(text)) || (this.#covers(text) && by.includes('key'));
    return isSecret ? digestOf(text) : nameOf(text);
  }

  /** The caller as events show it. */
  shown({ key, model, labels }: Caller): Caller {
    return { key: this.shownKey(key), model, labels: shownLabels(labels) };
  }

  shownKey(key: string): string {
    if (!this.#covers(key) && !looksSecret(key)) return key;
    const digest = digestOf(key);
    this.#keys ??= new LRUCache({ max: MAX_REMEMBERED });
    // Only a key of a usual length is kept, so that clients cannot fill the memory.
    if (key.length <= 1000) this.#keys.set(digest, copyOf(key));
    return digest;
  }

  /** The caller behind one that an event has shown, so that an operator can go by the digest and still reach its plan. */
  original(caller: Caller): Caller {
    const key = this.#keys?.get(caller.key);
    return key === undefined ? caller : { ...caller, key };
  }

  #covers(text: string): boolean {
    return this.coversAllKeys && text !== '' && !isDigest(text);
  }
}

function shownLabels(labels: Labels): Labels {
  let shown = labels;
  for (const name in labels) {
    const value = labels[name];
    if (typeof value === 'string' && looksSecret(value)) shown = { ...shown, [name]: digestOf(value) };
  }
  return shown;
}
