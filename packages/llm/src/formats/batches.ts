/** Providers' batches whose requests are in the body. One that names a file shows nothing to estimate. */

import { fields, items, type JsonObject, textOf } from '../json.js';
import { PARTS } from '../models.js';
import { dearestOf } from '../prices/relatives.js';
import { anthropicMessages } from './anthropic.js';
import type { Format } from './format.js';
import { gemini } from './gemini.js';

/** A batch of requests in the format `inner`. It is priced as if the dearest of its models served all of them. */
function batchOf(inner: Format, field: string, requestsOf: (body: JsonObject) => JsonObject[]): Format {
  return {
    name: `${inner.name}-batch`,
    inputFields: new Set([field]),
    defaultFacts: inner.defaultFacts,
    isBatch: true,
    requestsOf,
    accepts: (body) => requestsOf(body).length > 0,
    modelOf: (body) => dearestOf(requestsOf(body).flatMap(({ model }) => textOf(model) ?? [])),

    tallyInput(body, tally) {
      // A format sets some parts where it could add to them, so each request's are summed here.
      const sums = { ...tally.parts };
      for (const request of requestsOf(body)) {
        inner.tallyInput(request, tally);
        for (const part of PARTS) {
          sums[part] += tally.parts[part];
          tally.parts[part] = 0;
        }
      }
      Object.assign(tally.parts, sums);
    },

    outputCap(body, model) {
      const caps = requestsOf(body).map((request) => inner.outputCap!(request, model));
      const replies = caps.reduce((sum, cap) => sum + cap.replies, 0);
      const total = caps.reduce((sum, { tokens = Infinity, replies }) => sum + tokens * replies, 0);
      return { tokens: total === Infinity ? undefined : Math.ceil(total / replies), replies };
    },
  };
}

export const anthropicBatch: Format = batchOf(anthropicMessages, 'requests', ({ requests }) =>
  items(requests).map((each) => fields(fields(each).params)),
);

export const geminiBatch: Format = batchOf(gemini, 'batch', ({ batch }) => {
  const { requests } = fields(fields(batch).inputConfig ?? fields(batch).input_config);
  return items(fields(requests).requests).map((each) => fields(fields(each).request));
});
