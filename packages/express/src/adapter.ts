import { IncomingMessage } from 'node:http';
import * as http from '@tokenweir/http';
import type { Request, Response } from 'express';

/**
 * Express swaps the prototypes of each request and response. Before V8 13 (Node 24), every property that is then added
 * to one costs a new hidden class and its inline caches. Making them hash tables first saves about 50 µs a request.
 */
const PREFERS_HASH_TABLES = Number.parseInt(process.versions.v8, 10) < 13;

function makeHashTable<Target extends object>(target: Target, name: keyof Target): void {
  const value = target[name];
  delete target[name];
  target[name] = value;
}

export const adapter: http.Adapter<Request, Response> = {
  identity: (req) => req,
  view: (req) => req,
  exchange(req, res) {
    if (PREFERS_HASH_TABLES) {
      makeHashTable(req, 'res');
      makeHashTable(res, 'locals');
    }
    return new http.NodeExchange(req, res);
  },
  body: (req) => req.body,
  route: (req) => req.route && `${req.baseUrl}${req.route.path}`,
  trustsEveryProxy: (req) => req.app.get('trust proxy') === true,
  expose(req, lease) {
    req.tokenweir = lease;
  },
  prepare: (res, status, headers) => res.status(status).set(headers),
  async repliesIn(res, hook) {
    let isPiped = false;
    res.once('pipe', () => {
      isPiped = true;
    });
    return (await http.callsAny(res, ['render', 'sendFile'], hook)) || isPiped;
  },
  sendJson: (res, json) => res.type('json').send(json),
  findIn(args) {
    const req = args.find((arg) => arg instanceof IncomingMessage) as Request | undefined;
    return req?.res && [req, req.res];
  },
  // Express 4 does not catch rejected promises.
  forwardError([, , next], error) {
    if (typeof next === 'function') next(error);
    return typeof next === 'function';
  },
};
