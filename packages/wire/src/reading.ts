import { FAILED, notePoll, type Outcome, outcomeOf, ResponseReader } from '@tokenweir/llm';
import type { ResponseHead } from './message.js';
import type { CallKind } from './request.js';

/** Reads the reply to one model call, and says what its provider will bill. Every way of calling reads with it. */
export class ReplyReading {
  readonly reader: ResponseReader;
  /** It is `undefined` until the head has come. */
  status: number | undefined = undefined;
  readonly #now: () => number;
  readonly #askedAt: number;

  constructor(now: () => number) {
    this.reader = new ResponseReader(now);
    this.#now = now;
    this.#askedAt = now();
  }

  /** The time since the call was sent. */
  get elapsedMs(): number {
    return this.#now() - this.#askedAt;
  }

  begin({ status, headers }: ResponseHead): void {
    this.status = status;
    // V8 allocates a function in the old generation if it is assigned straight to a property, which keeps the whole call.
    const header = (name: string): unknown => headers[name];
    this.reader.header = header;
  }

  /** No more of the reply will be read. */
  end({ isReplay }: CallKind): void {
    this.reader.end();
    if (isReplay && this.status! < 300) notePoll(this.reader);
  }

  /** What is known so far. Providers do not bill for an error that comes before any output. `cap` bounds an estimate. */
  outcome({ isPaid, isStreamed, isBackground, isBatch }: CallKind, wasCut: boolean, cap: number): Outcome {
    const { reader } = this;
    if (!isPaid || this.status! >= 300 || reader.openingError) return FAILED;
    return outcomeOf({
      reader,
      usage: reader.usage(),
      isProviders: true,
      isStream: isStreamed || reader.isEventStream,
      isBackground,
      isBatch,
      wasCut,
      askedAt: this.#askedAt,
      endedAt: this.#now(),
      outputSeen: () => (cap === 0 ? 0 : Math.min(reader.outputTokens(), cap)),
    });
  }
}
