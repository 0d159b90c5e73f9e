import { randomUUID } from 'node:crypto';
import { PGlite } from '@electric-sql/pglite';
import pg from 'pg';
import { afterAll, beforeAll, beforeEach, inject, onTestFinished } from 'vitest';
import { PostgresServer } from '../../bench/support/postgres-server.js';

/** That of the server which tests share. Each keeps to tables with a prefix of its own. */
export const sharedUrl = inject('postgres')?.url;
export const hasPostgres = sharedUrl !== undefined;

let pool;

export function sharedPool() {
  pool ??= new pg.Pool({ connectionString: sharedUrl, allowExitOnIdle: true });
  return pool;
}

/** A pool with default options, which is ended with the test. */
export function poolOn(connectionString) {
  const pool = new pg.Pool({ connectionString });
  onTestFinished(() => pool.end());
  return pool;
}

/** Runs a server for the suite, and starts it again after a test that left it down. */
export function usePostgres() {
  let server;
  beforeAll(() => {
    // Its process may be crashed, but not its machine, so waiting for the disk would prove nothing.
    server = new PostgresServer(['fsync=off']);
  });
  beforeEach(async () => void (await server.start()));
  afterAll(() => server.stop());

  /** Makes an empty database, and gives its URL. */
  async function newUrl(settings = '') {
    const name = `test_${randomUUID().slice(0, 8)}`;
    const client = new pg.Client(server.url());
    await client.connect();
    await client.query(`create database ${name} ${settings}`);
    await client.end();
    return server.url(name);
  }
  return {
    newUrl,
    newDb: async () => poolOn(await newUrl()),
    crash: () => server.crash(),
    start: () => server.start(),
  };
}

let pglite;

/** PGlite takes seconds to start, so the suites of a worker share one, which is emptied for each test. */
export function usePglite() {
  let db;
  beforeAll(async () => {
    pglite ??= PGlite.create();
    db = await pglite;
  });
  return { newDb: () => db.exec('drop schema public cascade; create schema public').then(() => db) };
}

export const databases = [
  { name: 'PGlite', use: usePglite },
  ...(hasPostgres ? [{ name: 'PostgreSQL', use: usePostgres }] : []),
];
