import { fields, items } from '../json.js';
import { NEWEST } from '../models.js';
import { makeUsage, sumOfCounts } from '../usage.js';
import { type Format, largest } from './format.js';

const DEFAULT_IMAGES = 4;
const DEFAULT_VIDEO_SECONDS = 8;

/** Google's one request for embeddings on Vertex, for Imagen and for Veo. The model tells which it is. */
export const vertexPredict: Format = {
  name: 'vertex-predict',
  inputFields: new Set(['instances']),
  defaultFacts: NEWEST.google,

  tallyInput(body, tally) {
    for (const { content, title, prompt, text } of items(body.instances).map(fields))
      tally.strings([content, title, prompt, text]);
  },

  units(body, model = '') {
    const { sampleCount, durationSeconds } = fields(body.parameters);
    const instances = items(body.instances).length;
    if (/imagen/i.test(model)) return { images: instances * (largest(sampleCount) ?? DEFAULT_IMAGES) };
    const seconds = largest(durationSeconds) ?? DEFAULT_VIDEO_SECONDS;
    return /veo/i.test(model) ? { videoSeconds: instances * (largest(sampleCount) ?? 1) * seconds } : undefined;
  },

  readUsage({ predictions }) {
    const counts = items(predictions).map((each) => fields(fields(fields(each).embeddings).statistics).token_count);
    const inputTokens = counts.reduce<number | undefined>((sum, count) => sumOfCounts(sum, count), undefined);
    return inputTokens === undefined ? undefined : makeUsage({ inputTokens });
  },
};
