import { fields, textOf } from '../json.js';
import { NEWEST } from '../models.js';
import { makeUsage } from '../usage.js';
import { type Format, largest } from './format.js';

const DEFAULT_VIDEO_SECONDS = 4;

/** OpenAI's images API. Some of its models report tokens, and others are billed by the image. */
export const images: Format = {
  name: 'images',
  inputFields: new Set(['prompt', 'texts', 'image', 'images', 'mask']),
  defaultFacts: NEWEST.openai,
  accepts: () => true,
  tallyInput: (body, tally) => tally.strings([body.prompt, body.texts]),
  units: (body, _model, upload) => ({ images: largest(body.n, upload?.fields?.n) ?? 1 }),
};

export const videos: Format = {
  name: 'videos',
  inputFields: images.inputFields,
  defaultFacts: NEWEST.openai,
  // Many apps have videos of their own.
  accepts: ({ prompt }, upload) => (prompt ?? upload?.fields?.prompt) !== undefined,
  tallyInput: images.tallyInput,
  units: (body, _model, upload) => ({
    videoSeconds: largest(body.seconds, body.duration, upload?.fields?.seconds) ?? DEFAULT_VIDEO_SECONDS,
  }),

  /** A request may leave its model and length to the provider, whose reply names both. */
  readUsage: ({ object, id, model, seconds }) =>
    object === 'video' ? makeUsage({ id, model, videoSeconds: seconds }) : undefined,
};

/** Mistral's OCR. */
export const ocr: Format = {
  name: 'ocr',
  inputFields: new Set(['document']),
  defaultFacts: NEWEST.open,
  accepts: ({ model, document }) => typeof model === 'string' && document !== undefined,
  tallyInput() {},
  units: ({ pages }) => ({ pages: Array.isArray(pages) ? pages.length : 1 }),

  readUsage({ usage_info, model }) {
    const pages = fields(usage_info).pages_processed;
    return pages === undefined ? undefined : makeUsage({ model: textOf(model), pages });
  },
};
