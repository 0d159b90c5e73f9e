import { fields, textOf } from '../json.js';
import { secondsOf } from '../media/duration.js';
import { BYTES_PER_SECOND } from '../media/media.js';
import { NEWEST } from '../models.js';
import { makeUsage } from '../usage.js';
import type { Format } from './format.js';

export const speech: Format = {
  name: 'speech',
  inputFields: new Set(['input', 'instructions']),
  defaultFacts: NEWEST.embedding,
  tallyInput: (body, tally) => tally.strings([body.input, body.instructions]),
  units: ({ input }) => ({ characters: textOf(input)?.length }),
};

export const transcription: Format = {
  name: 'transcription',
  inputFields: new Set(['prompt', 'texts']),
  defaultFacts: NEWEST.embedding,
  accepts: () => true,
  tallyInput: (body, tally) => tally.strings([body.prompt, body.texts]),

  units(_body, _model, upload) {
    const seconds = upload?.file && secondsOf(upload.file);
    // A recording that is behind a URL is taken to last a minute.
    return { audioSeconds: Math.ceil(seconds ?? (upload ? upload.bytes / BYTES_PER_SECOND.audio : 60)) };
  },

  readUsage({ usage, task, duration }) {
    const { type, seconds } = fields(usage);
    if (type === 'duration') return makeUsage({ audioSeconds: seconds });
    // A verbose transcript has its length instead.
    return usage === undefined && typeof task === 'string' && duration !== undefined
      ? makeUsage({ audioSeconds: duration })
      : undefined;
  },
};
