import { shorten } from '@tokenweir/common';
import type { AdmissionRequest } from '../admission-request.js';

/** A request body that is in memory, but whose request is not yet admitted, refused or waiting. */
export interface BufferedBody {
  /** Its request, as far as that is known without the body. */
  readonly request: AdmissionRequest;
  /** It is called once the body no longer counts. Its owner must let go of the bytes. */
  readonly onShed: (request: AdmissionRequest) => void;
}

interface KeyBodies {
  bytes: number;
  /** The bytes of each body, with the oldest first. */
  readonly sizes: Map<BufferedBody, number>;
}

/** Counts the bytes of buffered bodies by key. */
export class BufferedBodies {
  bytes = 0;
  readonly #byKey = new Map<string, KeyBodies>();

  /** A size of 0 removes the body. */
  resize(body: BufferedBody, bytes: number): void {
    const key = shorten(body.request.caller.key);
    const own = this.#byKey.get(key) ?? { bytes: 0, sizes: new Map<BufferedBody, number>() };
    const change = bytes - (own.sizes.get(body) ?? 0);
    this.bytes += change;
    own.bytes += change;
    if (bytes > 0) own.sizes.set(body, bytes);
    else own.sizes.delete(body);
    if (own.sizes.size > 0) this.#byKey.set(key, own);
    else this.#byKey.delete(key);
  }

  /** The newest body of the key that has the most bytes, with that key and its bytes. */
  victim(): { body: BufferedBody; key: string; bytes: number } | undefined {
    let largest: [string, KeyBodies] | undefined;
    for (const entry of this.#byKey) if (!largest || entry[1].bytes >= largest[1].bytes) largest = entry;
    return largest && { body: [...largest[1].sizes.keys()].at(-1)!, key: largest[0], bytes: largest[1].bytes };
  }
}
