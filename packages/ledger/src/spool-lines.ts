/** In the spool's files every row is a line of JSON whose fields are named as its columns are, so that any release can read it. */

import { CALL_COLUMNS, isCallLine } from './rows.js';

/** A damaged line is left as it is, for the database to reject. */
function converted(line: string, convert: (row: never) => unknown): string {
  try {
    return JSON.stringify(convert(JSON.parse(line) as never));
  } catch {
    return line;
  }
}

export function toSpooled(line: string): string {
  if (!isCallLine(line)) return line;
  return converted(line, (values: unknown[]) => {
    const fields: Record<string, unknown> = {};
    for (const [index, { name, fallback }] of CALL_COLUMNS.entries()) {
      if (values[index] !== null && values[index] !== fallback) fields[name] = values[index];
    }
    return fields;
  });
}

/** Only a change has a `kind`. */
export function fromSpooled(line: string): string {
  return converted(line, (fields: Record<string, unknown>) =>
    'kind' in fields ? fields : CALL_COLUMNS.map(({ name, fallback }) => fields[name] ?? fallback),
  );
}
