import { hash, timingSafeEqual } from 'node:crypto';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { RequestError, StartError } from '../errors.js';

const MIN_LENGTH = 32;

type Hook = (request: FastifyRequest, reply: FastifyReply) => Promise<void>;

export function adminKeyIn(env: NodeJS.ProcessEnv): string {
  const key = env.TOKENWEIR_ADMIN_KEY?.trim() ?? '';
  if (key.length >= MIN_LENGTH && /^[!-~]+$/.test(key)) return key;
  const problem = key.length >= MIN_LENGTH ? 'has other characters' : key ? `has ${key.length}` : 'is not set';
  throw new StartError(
    `TOKENWEIR_ADMIN_KEY needs at least ${MIN_LENGTH} letters, digits or symbols, but ${problem}. Make one with: openssl rand -hex 32`,
  );
}

function credentialIn({ headers }: FastifyRequest, scheme: string): string {
  const [given, credential = ''] = (headers.authorization ?? '').split(/\s+/);
  return given?.toLowerCase() === scheme ? credential : '';
}

function requiring(adminKey: string, challenge: string, how: string, keyIn: (request: FastifyRequest) => string): Hook {
  const digestOf = (key: string): Buffer => hash('sha256', key, 'buffer');
  return async (request, reply) => {
    reply.header('cache-control', 'no-store');
    if (timingSafeEqual(digestOf(keyIn(request)), digestOf(adminKey))) return;
    reply.header('www-authenticate', challenge);
    throw new RequestError(401, 'invalid_admin_key', `Send the gateway's admin key as ${how}.`);
  };
}

export function requireBearer(adminKey: string): Hook {
  return requiring(adminKey, 'Bearer', 'a bearer token', (request) => credentialIn(request, 'bearer'));
}

/** A browser sends these credentials by itself, also for another site's request. So they open only what is read-only. */
export function requirePassword(adminKey: string): Hook {
  return requiring(adminKey, 'Basic realm="tokenweir"', 'the password, with any user name', (request) => {
    const pair = Buffer.from(credentialIn(request, 'basic'), 'base64').toString();
    return pair.slice(pair.indexOf(':') + 1);
  });
}
