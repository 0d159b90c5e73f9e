export { Database } from './database.js';
export { migrate, NewerSchemaError, type Schema } from './schema.js';
export type { PgLite, PgLiteQueries, PgPool, RunScript, Statement, TextRow } from './types.js';
