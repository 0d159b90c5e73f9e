// The simulated provider. A request's `user` field, which every gateway passes on, sets a stream's pace.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { EVENTS, QUOTA_HEADERS, REPLY } from './support/replies.js';
import { serve } from './support/serve.js';

export type Pace = 'burst' | 'steady' | 'pausing';

const WHOLE = JSON.stringify(REPLY);
const PAUSE_MS = 10;

await serve(
  createServer(async (req, res) => {
    const { stream, user: pace } = (await json(req)) as { stream?: boolean; user?: Pace };
    res.setHeader('content-type', stream ? 'text/event-stream' : 'application/json');
    for (const [name, value] of Object.entries(QUOTA_HEADERS)) res.setHeader(name, value);
    if (!stream) return res.end(WHOLE);
    for (const [index, event] of EVENTS.entries()) {
      res.write(event);
      if (pace === 'steady') await pause(1);
      if (pace === 'pausing' && index === 0) await pause(PAUSE_MS);
    }
    return res.end();
  }),
);
