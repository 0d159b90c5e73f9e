/** The JSON Schema for editors. The build writes it to a file. */

import { z } from 'zod';
import { fileSchema } from './schema.js';
import { VARIABLE } from './variables.js';

type JsonSchema = z.core.JSONSchema.BaseSchema;

/** Has `schema` accept `other` too, and leaves its description where an editor shows it. */
function allowAlso(schema: JsonSchema, other: JsonSchema): void {
  const { description, ...own } = schema;
  for (const keyword of Object.keys(own)) delete schema[keyword];
  schema.anyOf = [own, other];
}

function widen(schema: JsonSchema): void {
  if (schema.enum || schema.pattern) allowAlso(schema, { type: 'string', pattern: VARIABLE.source });
  if (schema.oneOrMore) {
    delete schema.oneOrMore;
    allowAlso(schema, schema.items as JsonSchema);
  }
}

export const jsonSchema = z.toJSONSchema(fileSchema, {
  io: 'input',
  target: 'draft-7',
  override: ({ jsonSchema: schema }) => widen(schema),
});
