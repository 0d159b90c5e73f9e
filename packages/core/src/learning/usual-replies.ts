import type { Caller } from '../call.js';
import { ByKey, Lesson } from './by-key.js';

/** An average reflects about this many of the latest replies. */
const MEMORY = 30;
const MAX_MODELS = 1000;
/** A cap of 4,096 or more says as little about a reply as no cap does. */
const LONG_CAP_BITS = 12;

/** The moving average of the replies whose usage was reported. */
export class UsualReply extends Lesson {
  outputTokens = 0;
  #replies = 0;

  learn(outputTokens: number, wasCapped: boolean): void {
    // A reply that was cut short by its cap says nothing of longer ones.
    if (wasCapped && outputTokens <= this.outputTokens) return;
    this.outputTokens += (outputTokens - this.outputTokens) / Math.min(++this.#replies, MEMORY);
  }
}

/** Learns how long the replies of like calls are, for calls that report no usage. */
export class UsualReplies {
  /** By model, and then by class of cap. */
  readonly #byModel = new Map<string | undefined, (UsualReply | undefined)[]>();
  #byKey: ByKey<UsualReply> | undefined;

  /** The caller's own replies come first, so that another key cannot change what this one is charged. It is 0 if none is known. */
  tokensFor({ key, model }: Caller, cap: number | undefined): number {
    const kind = classOf(cap);
    return (this.#byKey?.find(key, model, kind) ?? this.#byModel.get(model)?.[kind])?.outputTokens ?? 0;
  }

  forModel({ model }: Caller, cap: number | undefined): UsualReply {
    let classes = this.#byModel.get(model);
    if (!classes) {
      if (this.#byModel.size >= MAX_MODELS) this.#byModel.clear();
      classes = new Array(LONG_CAP_BITS + 1);
      this.#byModel.set(model, classes);
    }
    classes[classOf(cap)] ??= new UsualReply();
    return classes[classOf(cap)]!;
  }

  forKey({ key, model }: Caller, cap: number | undefined): UsualReply {
    this.#byKey ??= new ByKey(() => new UsualReply());
    return this.#byKey.use(key, model, classOf(cap));
  }
}

/** Caps are alike if they have as many binary digits. So a classifier's short answers do not stand for a chat's. */
function classOf(cap = 2 ** LONG_CAP_BITS): number {
  return cap >= 2 ** LONG_CAP_BITS ? LONG_CAP_BITS : Math.max(31 - Math.clz32(cap), 0);
}
