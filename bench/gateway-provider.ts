// The simulated provider.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { QUOTA_HEADERS } from './support/replies.js';
import { serve } from './support/serve.js';
import { answerTo, CALLS, type CallKind, type CallName } from './work/calls.js';

const WHOLE = answerTo('whole');

await serve(
  createServer(async (req, res) => {
    const { user = 'whole' } = (await json(req)) as { user?: CallName };
    const { events, pauseMs }: CallKind = CALLS[user];
    res.setHeader('content-type', events ? 'text/event-stream' : 'application/json');
    for (const [name, value] of Object.entries(QUOTA_HEADERS)) res.setHeader(name, value);
    if (!events) return res.end(WHOLE);
    for (const [index, event] of events.entries()) {
      res.write(event);
      if (pauseMs?.(index)) await pause(pauseMs(index));
    }
    return res.end();
  }),
);
