import type { Engine } from '@tokenweir/core/internal';
import type { Admission } from './admission.js';
import { BodyReading } from './body/reading.js';

/**
 * The body of an admitted request, which only shadow limits and listeners want. It takes only the memory that is spare,
 * and is given up if there is none. What has been read counts until the response ends, as the handler may leave it unread.
 */
export class PassiveBody extends BodyReading {
  readonly #backlogs: Engine['scheduler']['backlogs'];
  readonly #admission: Admission;

  constructor({ scheduler: { backlogs } }: Engine, admission: Admission, maxBodyBytes: number) {
    super(maxBodyBytes, backlogs.maxBytes);
    this.#backlogs = backlogs;
    this.#admission = admission;
  }

  protected count(bytes: number): void {
    const change = bytes - this.bytes;
    const isFirst = this.bytes === 0;
    if (change > 0 && change > this.#backlogs.spareBytes) {
      this.fail(new RangeError('There is no memory to spare for the body.'));
      return;
    }
    this.bytes = bytes;
    this.#backlogs.passiveBytes += change;
    if (isFirst) this.#admission.stopAtEnd(this);
  }
}
