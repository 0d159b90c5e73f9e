import { randomUUID } from 'node:crypto';
import { postgresStore } from 'tokenweir/postgres';
import { collect, setUp } from './limiter.js';
import { sharedPool, sharedUrl } from './postgres.js';

export const uniqueName = () => `test_${randomUUID().slice(0, 8)}`;

/** Makes an empty database on the server that tests share, and gives its URL. */
export async function newDatabase(settings = '') {
  const name = uniqueName();
  await sharedPool().query(`create database ${name} ${settings}`);
  return new URL(name, sharedUrl).href;
}

/** A limiter on a fake clock, with its meters in `db`. A million input tokens of the model `small` cost $1. */
export function setUpOnPostgres(db, limits, { prefix = undefined, ...options } = {}) {
  const store = postgresStore(db, { prefix, timeout: '10s' });
  const context = setUp(limits, { prices: { small: { input: 1, output: 2 } }, ...options, store });
  return { ...context, warnings: collect(context.limiter, 'warning') };
}

export async function listed(limiter, options = {}) {
  const rows = [];
  for await (const row of limiter.listMeters(options)) rows.push(row);
  return rows;
}
