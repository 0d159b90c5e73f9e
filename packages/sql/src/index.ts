export { Database } from './database.js';
export { migrate, NewerSchemaError, type Schema } from './schema.js';
export type { PgLite, PgPool, RunScript, Statement, TextRow } from './types.js';
