/**
 * How accounts are written in SQL. A transaction takes only two round trips if its statements have no parameters, so values
 * go as literals. All text in them has been through `toJson`, which leaves nothing that could end a literal.
 */

declare const brand: unique symbol;

/** JSON in printable ASCII, with no dollar sign. Any encoding of a database can hold it. */
export type SafeJson = string & { readonly [brand]: true };

const UNSAFE = /[^ -#%-~]/g;

const escaped = (char: string): string => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;

export function toJson(value: unknown): SafeJson {
  return JSON.stringify(value).replace(UNSAFE, escaped) as SafeJson;
}

export function literal(text: SafeJson): string {
  return `$$${text}$$`;
}

export function listOf(texts: readonly SafeJson[]): string {
  return texts.map(literal).join();
}

/** An account's id is a JSON array of its limit's name and its scope. */
export function idOf(limitName: string, scope: string): SafeJson {
  return toJson([limitName, scope]);
}

export function scopeIn(id: string): string {
  return JSON.parse(id)[1];
}

/** The ids of all of a limit's accounts are between these. A hyphen sorts just after a comma. */
export function boundsOf(limitName: string): { after: SafeJson; before: SafeJson } {
  const start = toJson([limitName]).slice(0, -1);
  return { after: `${start},` as SafeJson, before: `${start}-` as SafeJson };
}
