import type { RawResponse } from './raw.js';
import { type BodyObserver, type EditHead, OWN_TAPS, type Taps } from './tap.js';

const MEMBERS = Symbol('shared taps');

/** One exchange's share of the taps on a response. The response is wrapped once, however many exchanges come and go. */
export class SharedTaps implements Taps {
  readonly #closeListeners: (() => void)[] = [];
  #members: Set<SharedTaps> | undefined;
  #edit: EditHead | undefined;
  #observer: BodyObserver | undefined;

  head(response: RawResponse, edit: EditHead): void {
    this.#edit = edit;
    this.#join(response);
  }

  body(response: RawResponse, observer: BodyObserver): void {
    this.#observer = observer;
    this.#join(response);
  }

  close(response: RawResponse, listener: () => void): void {
    this.#closeListeners.push(listener);
    this.#join(response);
  }

  remove(): void {
    this.#members?.delete(this);
  }

  #join(response: RawResponse & { [MEMBERS]?: Set<SharedTaps> }): void {
    response[MEMBERS] ??= SharedTaps.#tap(response);
    this.#members ??= response[MEMBERS].add(this);
  }

  static #tap(response: RawResponse): Set<SharedTaps> {
    const members = new Set<SharedTaps>();
    OWN_TAPS.head(response, (given) => {
      let headers = given;
      for (const member of members) headers = member.#edit?.(headers) ?? headers;
      return headers;
    });
    OWN_TAPS.body(response, {
      onChunk(chunk) {
        for (const member of members) member.#observer?.onChunk(chunk);
      },
      onEnd() {
        for (const member of members) member.#observer?.onEnd();
      },
    });
    OWN_TAPS.close(response, () => {
      for (const member of members) for (const listener of member.#closeListeners) listener();
    });
    return members;
  }
}
