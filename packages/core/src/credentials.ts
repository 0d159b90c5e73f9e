import {
  andThen,
  isDigest,
  isKeyOfCredential,
  keyOfCredential,
  looksSecret,
  type MaybePromise,
} from '@tokenweir/common';
import { type Call, callerOf } from './call.js';
import type { Clock } from './clock.js';
import type { LimitRegistry } from './limits/registry.js';
import { entryFor } from './meters/entry.js';
import type { StoreClient } from './stores/client.js';

/**
 * Under `keys.apiKey()` a caller's key is the hash of its API key, but an operator may give either. This finds out which
 * was given, so that both reach the same meters.
 */
export class Credentials {
  /** Whether any middleware makes its keys by hashing credentials. */
  areKeys = false;
  /** Whether the limiter gets other keys as well, such as addresses or the names of jobs. */
  hasOtherKeys = false;
  readonly #registry: LimitRegistry;
  readonly #store: StoreClient;
  readonly #clock: Clock;

  constructor(registry: LimitRegistry, store: StoreClient, clock: Clock) {
    this.#registry = registry;
    this.#store = store;
    this.#clock = clock;
  }

  /** The call with the key that its meters go by. The store decides where it can, so that every process agrees. */
  resolve(call: Call): MaybePromise<Call> {
    const key = call?.key;
    if (typeof key !== 'string' || isDigest(key) || !(this.areKeys || looksSecret(key))) return call;
    const hashed = { ...call, key: keyOfCredential(key.trim()) ?? key };
    const isCredential = this.#isCredential(key);
    return andThen(this.#hasAccount(hashed), (isHashed) => {
      if (isHashed || !isCredential) return isHashed ? hashed : call;
      return andThen(this.#hasAccount(call), (isAsGiven) => (isAsGiven ? call : hashed));
    });
  }

  /** The same for a call that is to be admitted. Only a key that looks like an API key is worth asking the store about. */
  resolveCaller(call: Call): MaybePromise<Call> {
    if (!this.areKeys || typeof call?.key !== 'string') return call;
    if (looksSecret(call.key)) return this.resolve(call);
    this.hasOtherKeys ||= !isKeyOfCredential(call.key);
    return call;
  }

  /** Like `resolve`, by the look of the key alone. */
  presume(call: Call): Call {
    const { key } = call;
    if (typeof key !== 'string' || isDigest(key) || !this.#isCredential(key)) return call;
    return { ...call, key: keyOfCredential(key.trim()) ?? key };
  }

  #isCredential(key: string): boolean {
    return this.areKeys && (looksSecret(key) || !(this.hasOtherKeys || isKeyOfCredential(key)));
  }

  #hasAccount(call: Call): MaybePromise<boolean> {
    const caller = callerOf(call);
    const entries = this.#registry.all
      .filter(({ by }) => by.includes('key'))
      .flatMap((limit) => limit.quotasIfAny(caller).map((quota) => entryFor(limit, caller, quota, 0)));
    return andThen(this.#store.inspect(entries, this.#clock.now()), ({ meters }) =>
      meters.some(({ resetMs, held, terms }) => resetMs > 0 || held > 0 || terms !== undefined),
    );
  }
}
