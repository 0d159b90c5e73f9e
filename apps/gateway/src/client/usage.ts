import type { FastifyPluginAsync } from 'fastify';
import { callOf, RESERVED_NAME } from '../limits.js';
import type { Parts } from '../parts.js';
import { startOfPeriod } from '../periods.js';

export const usageRoute: FastifyPluginAsync<{ parts: Parts }> = async (app, { parts: { limiter, book } }) => {
  app.get('/v1/usage', async ({ clientKey }) => {
    const { id, team, expiresAt } = clientKey;
    const from = startOfPeriod('month');
    const [rows, [totals]] = await Promise.all([
      limiter.remaining(callOf(clientKey)),
      book.query({ from, where: { key: id } }),
    ]);
    const { calls = 0, inputTokens = 0, outputTokens = 0, usd = 0 } = totals ?? {};
    // The limits of the config file would show what other teams use.
    const limits = rows
      .filter(({ limit }) => RESERVED_NAME.test(limit))
      .map(({ limit, unit, capacity, used, remaining, resetsAt }) => ({
        limit,
        unit,
        capacity,
        used,
        remaining,
        resetsAt,
      }));
    return {
      id,
      team,
      expiresAt,
      month: from.toISOString().slice(0, 7),
      calls,
      inputTokens,
      outputTokens,
      usd,
      limits,
    };
  });
};
