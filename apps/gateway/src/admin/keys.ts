import { randomBytes } from 'node:crypto';
import type { FastifyPluginAsyncZod } from 'fastify-type-provider-zod';
import { z } from 'zod';
import { hashOf } from '../client/auth.js';
import { type KeyRecord, stateOf } from '../directory/records.js';
import { RequestError } from '../errors.js';
import type { Parts } from '../parts.js';
import { catchUpBudget } from './catch-up.js';
import * as schemas from './schemas.js';
import { saveTeam } from './teams.js';

const SECRET_START = 'twk_';

const params = z.object({ id: z.string().trim() });

function shown(key: KeyRecord): schemas.Key {
  const { hash: _, ...fields } = key;
  return { ...fields, state: stateOf(key) };
}

function patchOf({ expires, ...fields }: z.output<typeof schemas.keyChange>): object {
  return { ...fields, expiresAt: expires };
}

export const keyRoutes: FastifyPluginAsyncZod<{ parts: Parts }> = async (app, { parts }) => {
  const { directory } = parts;

  function keyWithId(id: string): KeyRecord {
    const key = directory.keys.get(id.toLowerCase());
    if (key) return key;
    // The id is left out of the message, since it may be a secret that was pasted in its place.
    const hint = id.startsWith(SECRET_START) ? ' Give its id, and not its secret.' : '';
    throw new RequestError(404, 'key_not_found', `There is no key with that id.${hint}`);
  }

  app.post(
    '/keys',
    { schema: { summary: 'Issue a key', body: schemas.newKey, response: { 201: schemas.issuedKey } } },
    async ({ body, ip: address }, reply) => {
      const isTeamNew = !directory.teams.has(body.team) && (await saveTeam(parts, body.team, {}, address));
      const id = `k${randomBytes(6).toString('hex')}`;
      const secret = SECRET_START + randomBytes(32).toString('base64url');
      const initial = { id, hash: hashOf(secret), createdAt: new Date().toISOString() };
      await directory.save({ kind: 'key', id, initial, patch: patchOf(body), action: 'update', address });
      const key = keyWithId(id);
      const hasBudget = (key.usd ?? directory.teams.get(key.team)?.usd) !== undefined;
      return reply.code(201).send({ ...shown(key), key: secret, isTeamNew, hasBudget });
    },
  );

  app.get(
    '/keys',
    {
      schema: {
        summary: 'List the keys',
        querystring: z.strictObject({ team: schemas.teamName.optional() }),
        response: { 200: z.object({ keys: z.array(schemas.key) }) },
      },
    },
    async ({ query }) => {
      const keys = [...directory.keys.values()].filter(({ team }) => team === (query.team ?? team));
      return { keys: keys.map(shown) };
    },
  );

  app.get('/keys/:id', { schema: { summary: 'Read a key', params, response: { 200: schemas.key } } }, async (request) =>
    shown(keyWithId(request.params.id)),
  );

  app.patch(
    '/keys/:id',
    {
      schema: {
        summary: 'Change a key',
        description: 'A field that is left out stays as it is, and one that is null is removed.',
        params,
        body: schemas.keyChange,
        response: { 200: schemas.key },
      },
    },
    async ({ params: { id: given }, body, ip: address }) => {
      const before = keyWithId(given);
      const { id } = before;
      await directory.save({ kind: 'key', id, initial: {}, patch: patchOf(body), action: 'update', address });
      await catchUpBudget(parts, 'key', id, before, keyWithId(id));
      return shown(keyWithId(id));
    },
  );

  app.delete(
    '/keys/:id',
    { schema: { summary: 'Revoke a key, for good', params, response: { 200: schemas.key } } },
    async ({ params: { id: given }, ip: address }) => {
      const { id, revokedAt = new Date().toISOString() } = keyWithId(given);
      await directory.save({ kind: 'key', id, initial: {}, patch: { revokedAt }, action: 'revoke', address });
      return shown(keyWithId(id));
    },
  );
};
