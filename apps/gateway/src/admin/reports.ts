import type { FastifyPluginAsyncZod } from 'fastify-type-provider-zod';
import { z } from 'zod';
import type { Parts } from '../parts.js';
import * as schemas from './schemas.js';

function monthAfter(month: string): Date {
  const start = new Date(month);
  return new Date(start.setUTCMonth(start.getUTCMonth() + 1));
}

export const reportRoutes: FastifyPluginAsyncZod<{ parts: Parts }> = async (app, { parts: { book, tables } }) => {
  app.get(
    '/spend',
    { schema: { summary: "Sum a month's calls", querystring: schemas.spendQuery, response: { 200: schemas.spend } } },
    async ({ query: { month = new Date().toISOString().slice(0, 7), by, team } }) => {
      const rows = await book.query({
        from: month,
        to: monthAfter(month),
        by: by.map((group) => (group === 'team' ? 'labels.team' : group)),
        where: team === undefined ? {} : { labels: { team } },
      });
      return { month, rows: rows.map((row) => ({ ...row, team: row.labels?.team as string | undefined })) };
    },
  );

  app.get(
    '/changes',
    {
      schema: {
        summary: 'List the changes to keys and teams, the latest first',
        querystring: schemas.changesQuery,
        response: { 200: z.object({ changes: z.array(schemas.change) }) },
      },
    },
    async ({ query: { before = Number.MAX_SAFE_INTEGER, top } }) => ({
      changes: await tables.changesBefore(before, top),
    }),
  );
};
