import { Dispatcher } from 'undici';
import { QUOTA_HEADERS, REPLY } from './replies.js';

const BODY = Buffer.from(JSON.stringify(REPLY));
const FIELDS = { 'content-type': 'application/json', 'content-length': `${BODY.length}`, ...QUOTA_HEADERS };
const HEADERS = Object.entries(FIELDS)
  .flat()
  .map((text) => Buffer.from(text));

/** Reads each request's body, and answers in the next turn of the event loop. It opens no socket. */
export class InstantDispatcher extends Dispatcher {
  override dispatch({ body }: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandlers): boolean {
    handler.onConnect!(() => {});
    void this.#answer(body, handler);
    return true;
  }

  async #answer(body: unknown, handler: Dispatcher.DispatchHandlers): Promise<void> {
    if (Symbol.asyncIterator in Object(body)) for await (const _chunk of body as AsyncIterable<unknown>);
    setImmediate(() => {
      handler.onHeaders!(200, HEADERS, () => {}, 'OK');
      handler.onData!(BODY);
      handler.onComplete!([]);
    });
  }
}
