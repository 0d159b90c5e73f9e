import type { AdmissionRequest } from '../admission-request.js';
import { ByKey } from './by-key.js';

/** An average reflects about this many of the latest replies. */
const MEMORY = 30;
const MAX_MODELS = 1000;
/** A cap of 4,096 or more says as little about a reply as no cap does. */
const LONG_CAP_BITS = 12;

/** Moving averages of the replies whose usage was reported. */
export class UsualReply {
  outputTokens = 0;
  #replies = 0;
  /** These two are of the replies whose duration is known. */
  #timedTokens = 0;
  #durationMs = 0;

  /** It is `undefined` until a reply has been timed. */
  get tokensPerMs(): number | undefined {
    return this.#durationMs > 0 ? this.#timedTokens / this.#durationMs : undefined;
  }

  learn(outputTokens: number, wasCapped: boolean, durationMs: number): void {
    // A reply that was cut short by its cap says nothing of longer ones.
    if (!wasCapped || outputTokens > this.outputTokens) {
      this.outputTokens += (outputTokens - this.outputTokens) / Math.min(++this.#replies, MEMORY);
    }
    if (durationMs <= 0) return;
    this.#timedTokens += (outputTokens - this.#timedTokens) / MEMORY;
    this.#durationMs += (durationMs - this.#durationMs) / MEMORY;
  }
}

/** What makes calls alike. */
type Kind = Pick<AdmissionRequest, 'caller' | 'maxOutputTokens'>;

/** Learns how long the replies of like calls are and how fast they come, for calls that report no usage. */
export class UsualReplies {
  /** By model, and then by class of cap. */
  readonly #byModel = new Map<string | undefined, (UsualReply | undefined)[]>();
  #byKey: ByKey<UsualReply> | undefined;

  /** The caller's own replies come first, so that another key cannot change what this one is charged. */
  of(call: Kind): UsualReply | undefined {
    return this.#byKey?.find(call.caller, classOf(call)) ?? this.#byModel.get(call.caller.model)?.[classOf(call)];
  }

  forModel(call: Kind): UsualReply {
    let classes = this.#byModel.get(call.caller.model);
    if (!classes) {
      if (this.#byModel.size >= MAX_MODELS) this.#byModel.clear();
      classes = new Array(LONG_CAP_BITS + 1);
      this.#byModel.set(call.caller.model, classes);
    }
    classes[classOf(call)] ??= new UsualReply();
    return classes[classOf(call)]!;
  }

  forKey(call: Kind): UsualReply {
    this.#byKey ??= new ByKey(() => new UsualReply());
    return this.#byKey.use(call.caller, classOf(call));
  }
}

/** Caps are alike if they have as many binary digits. So a classifier's short answers do not stand for a chat's. */
function classOf({ maxOutputTokens = Infinity }: Kind): number {
  return maxOutputTokens >= 2 ** LONG_CAP_BITS ? LONG_CAP_BITS : Math.max(31 - Math.clz32(maxOutputTokens), 0);
}
