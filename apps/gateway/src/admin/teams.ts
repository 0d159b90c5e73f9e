import type { FastifyPluginAsyncZod } from 'fastify-type-provider-zod';
import { z } from 'zod';
import type { Patch, Terms } from '../directory/records.js';
import { RequestError } from '../errors.js';
import type { Parts } from '../parts.js';
import { catchUpBudget } from './catch-up.js';
import * as schemas from './schemas.js';

const params = z.object({ name: schemas.teamName });

/** Resolves to whether the team is new. */
export function saveTeam({ directory }: Parts, name: string, patch: Patch<Terms>, address: string): Promise<boolean> {
  const initial = { name, createdAt: new Date().toISOString() };
  return directory.save({ kind: 'team', id: name, initial, patch, action: 'update', address });
}

export const teamRoutes: FastifyPluginAsyncZod<{ parts: Parts }> = async (app, { parts }) => {
  const { teams } = parts.directory;

  app.get(
    '/teams',
    { schema: { summary: 'List the teams', response: { 200: z.object({ teams: z.array(schemas.team) }) } } },
    async () => ({ teams: [...teams.values()] }),
  );

  app.get(
    '/teams/:name',
    { schema: { summary: 'Read a team', params, response: { 200: schemas.team } } },
    async ({ params: { name } }) => {
      const team = teams.get(name);
      if (!team) throw new RequestError(404, 'team_not_found', `There is no team "${name}".`);
      return team;
    },
  );

  app.patch(
    '/teams/:name',
    {
      schema: {
        summary: 'Make or change a team',
        description: 'A field that is left out stays as it is, and one that is null is removed.',
        params,
        body: schemas.teamChange,
        response: { 200: schemas.team, 201: schemas.team },
      },
    },
    async ({ params: { name }, body, ip }, reply) => {
      const before = teams.get(name);
      const isNew = await saveTeam(parts, name, body, ip);
      const team = teams.get(name)!;
      await catchUpBudget(parts, 'team', name, before, team);
      return reply.code(isNew ? 201 : 200).send(team);
    },
  );
};
