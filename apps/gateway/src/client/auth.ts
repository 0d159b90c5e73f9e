import type { FastifyRequest, onRequestHookHandler } from 'fastify';
import { keys } from 'tokenweir/fastify';
import type { Directory } from '../directory/directory.js';
import { type KeyRecord, stateOf } from '../directory/records.js';
import { RequestError } from '../errors.js';

declare module 'fastify' {
  interface FastifyRequest {
    /** The issued key that a client's request came with. */
    clientKey: KeyRecord;
  }
}

/** It finds the key wherever the official clients send it, and gives a hash of it. */
const hashIn = keys.apiKey();

/** A secret is 256 random bits, so a quick hash is as safe as a slow one. */
export function hashOf(secret: string): string {
  return hashIn({ headers: { 'x-api-key': secret } })!;
}

const refused = (message: string): RequestError => new RequestError(401, 'invalid_api_key', message);
const UNKNOWN = 'This API key was not issued by this gateway.';

function sentHashOf(request: FastifyRequest): string {
  let hash: string | undefined;
  try {
    hash = hashIn(request);
  } catch (error) {
    // It refuses two different keys with a status, and a short-lived token with none.
    throw 'statusCode' in (error as Error) ? error : refused(UNKNOWN);
  }
  if (hash === undefined) throw refused('Send an API key that this gateway has issued.');
  return hash;
}

function check(key: KeyRecord | undefined, { isCurrent }: Directory): KeyRecord {
  if (!isCurrent) throw new RequestError(503, 'keys_unavailable', 'The gateway cannot check keys just now.');
  if (!key) throw refused(UNKNOWN);
  const state = stateOf(key);
  if (state !== 'active')
    throw refused(state === 'revoked' ? 'This API key has been revoked.' : 'This API key has expired.');
  return key;
}

/** It runs before any of the body is read. */
export function authenticate(directory: Directory): onRequestHookHandler {
  return (request, _reply, done) => {
    const hash = sentHashOf(request);
    const accept = (): void => {
      request.clientKey = check(directory.keyWithHash(hash), directory);
    };
    // Another process may have issued the key a moment ago.
    if (directory.isShared && directory.isCurrent && !directory.keyWithHash(hash)) {
      directory
        .refresh()
        .then(accept, accept)
        .then(() => done(), done);
    } else {
      accept();
      done();
    }
  };
}
