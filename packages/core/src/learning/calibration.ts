import { shorten } from '@tokenweir/common';
import { type Hints, isFitted } from '@tokenweir/llm';
import type { Caller } from '../call.js';
import { ByKey, Lesson } from './by-key.js';

/** Prompts are compared within these classes of size, in tokens. */
const SIZE_CLASSES = [128, 512, 2048, Infinity];
/** In smaller prompts an error is mostly a fixed text that the server adds. In larger ones it is mostly the tokenizer. */
const FIRST_RATIO_CLASS = 2;
/** A correction is the median of this many of the latest calls. */
const SAMPLES = 5;
/** What all keys share is used once this many keys have spoken, so that one cannot move it. */
const MIN_KEYS = 3;
/** A correction keeps within these ratios, plus this many added tokens. */
const LEAST_RATIO = 0.5;
const MOST_RATIO = 3;
const MOST_ADDED = 1500;
/** An estimate for a fitted model is left alone unless every sample is further off than this share, and these tokens. */
const FITTED_TOLERANCE = { share: 0.15, tokens: 20 };

interface Sample {
  readonly key: string;
  readonly counted: number;
  readonly reported: number;
}

class Samples extends Lesson {
  /** The latest samples, by class of size. */
  readonly bySize: Sample[][] = SIZE_CLASSES.map(() => []);
}

const classOf = (tokens: number): number => SIZE_CLASSES.findIndex((end) => tokens < end);
const kindOf = ({ textKind, thinks }: Hints): string | undefined => (thinks ? `${textKind} with thinking` : textKind);
const newSamples = (): Samples => new Samples();

/** Corrects the estimates of input by what providers have reported for like prompts. */
export class Calibration {
  readonly #byKey = new ByKey(newSamples, 10_000);
  /** The samples of all keys, with the model in the place of the key. */
  readonly #shared = new ByKey(newSamples, 500);

  /** A key goes by its own calls. Until it has any, it goes by those of other keys, each of which counts once. */
  correct({ key, model }: Caller, hints: Hints, counted: number): number {
    const isKnownWell = isFitted(model);
    // It takes more samples to overrule an estimate that was fitted to the model.
    const [leastOwn, leastShared] = isKnownWell ? [SAMPLES, SAMPLES] : [1, MIN_KEYS];
    const samples =
      nearest(this.#byKey.find(key, model, kindOf(hints)), counted, leastOwn) ??
      nearest(this.#shared.find(model ?? '', model, kindOf(hints)), counted, leastShared);
    if (!samples || (isKnownWell && samples.some(isClose))) return counted;

    const predictions = samples.map((sample) => predict(counted, sample)).sort((a, b) => a - b);
    const median = predictions[predictions.length >> 1]!;
    return Math.round(Math.min(Math.max(median, counted * LEAST_RATIO), counted * MOST_RATIO + MOST_ADDED));
  }

  learn({ key, model }: Caller, hints: Hints, counted: number, reported: number): void {
    const sample = { key: shorten(key), counted, reported };
    const own = this.#byKey.use(key, model, kindOf(hints)).bySize[classOf(counted)]!;
    const shared = this.#shared.use(model ?? '', model, kindOf(hints)).bySize[classOf(counted)]!;
    const earlier = shared.findIndex((each) => each.key === sample.key);
    if (earlier !== -1) shared.splice(earlier, 1);
    if (shared.push(sample) > SAMPLES) shared.shift();
    if (own.push(sample) > SAMPLES) own.shift();
  }
}

/** The samples of the nearest class of size that has at least `least`. */
function nearest(samples: Samples | undefined, counted: number, least: number): Sample[] | undefined {
  const own = classOf(counted);
  for (let distance = 0; samples && distance < SIZE_CLASSES.length; distance++) {
    const found = [samples.bySize[own - distance], samples.bySize[own + distance]].find(
      (each) => each && each.length >= least,
    );
    if (found) return found;
  }
  return undefined;
}

function predict(counted: number, sample: Sample): number {
  const isRatio = classOf(sample.counted) >= FIRST_RATIO_CLASS;
  return isRatio ? (counted * sample.reported) / sample.counted : counted + sample.reported - sample.counted;
}

function isClose({ counted, reported }: Sample): boolean {
  return Math.abs(counted - reported) <= Math.max(reported * FITTED_TOLERANCE.share, FITTED_TOLERANCE.tokens);
}
