import { Hono } from 'hono';
import * as forFetch from 'tokenweir/fetch';
import * as forHono from 'tokenweir/hono';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { chatReply, chatRequest } from '../support/chat.js';
import { setUpLedger, spooled } from '../support/ledger.js';
import { hasPostgres, usePostgres } from '../support/postgres.js';

const key = () => 'a';
const reply = () => Response.json(chatReply(20, 30));
const wrapped = (options) => forFetch.rateLimit({ key, ...options }).wrap(reply);

/** Each gives a function's handler. The clock is fake, so nothing is written unless the platform's wait does it. */
const platforms = {
  'the option waitUntil': (limiter, waitUntil) => wrapped({ limiter, waitUntil }),
  Vercel(limiter, waitUntil) {
    vi.stubGlobal(Symbol.for('@vercel/request-context'), { get: () => ({ waitUntil }) });
    onTestFinished(() => vi.unstubAllGlobals());
    return wrapped({ limiter });
  },
  "Hono's executionCtx"(limiter, waitUntil) {
    const app = new Hono().post('*', forHono.rateLimit({ limiter, key }), reply);
    return (request) => app.fetch(request, {}, { waitUntil });
  },
  Lambda(limiter) {
    vi.stubEnv('AWS_LAMBDA_FUNCTION_NAME', 'chat');
    onTestFinished(() => vi.unstubAllEnvs());
    return wrapped({ limiter });
  },
};

const { newDb } = hasPostgres ? usePostgres() : {};

describe.runIf(hasPostgres).each(Object.keys(platforms))('with %s', (name) => {
  async function setUpFunction() {
    const db = await newDb();
    const context = setUpLedger(db);
    const pending = [];
    const handler = platforms[name](context.limiter, (work) => pending.push(work));
    /** Resolves when the platform would freeze the process. */
    async function invoke() {
      const init = {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify(chatRequest()),
      };
      await (await handler(new Request('http://127.0.0.1/v1/chat/completions', init))).text();
      await Promise.all(pending);
    }
    const rows = async () => (await db.query('select output_tokens::integer from tokenweir_calls')).rows;
    return { ...context, db, invoke, rows };
  }

  test('the row is written before the process may be frozen', async () => {
    const { invoke, rows } = await setUpFunction();
    await invoke();
    expect(await rows()).toEqual([{ output_tokens: 30 }]);
  });

  test('a row that the database fails to take is spooled, and goes with the next request', async () => {
    const { invoke, rows, select, db, spool } = await setUpFunction();
    await select('alter table tokenweir_calls rename to away');
    await invoke();
    expect(spooled(spool)).toHaveLength(1);
    await db.query('alter table away rename to tokenweir_calls');
    await invoke();
    expect(await rows()).toHaveLength(2);
  });

  test('a database that hangs holds up the first request for 5 s, and the next for half a second', async () => {
    const { invoke, book, db, clock, limiter, spool, codes } = await setUpFunction();
    await book.flush();
    const locker = await db.connect();
    onTestFinished(() => locker.release(true));
    await locker.query('begin; lock table tokenweir_calls');
    for (const waitMs of [5000, 500]) {
      const isWaiting = new Promise((resolve) => limiter.on('flush', resolve));
      await Promise.all([invoke(), isWaiting.then(() => clock.advance(waitMs))]);
    }
    expect({ rows: new Set(spooled(spool)).size, codes: codes() }).toEqual({ rows: 2, codes: ['ledger_unavailable'] });
  });
});
