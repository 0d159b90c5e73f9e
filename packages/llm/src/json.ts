/** Helpers for JSON that nobody has validated: every accessor accepts anything and never throws. */

export type JsonObject = Readonly<Record<string, unknown>>;

const NO_FIELDS: JsonObject = Object.freeze({});
const NO_ITEMS: readonly unknown[] = Object.freeze([]);

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function fields(value: unknown): JsonObject {
  return isObject(value) ? value : NO_FIELDS;
}

/** A lone value reads as a list of one, as several providers allow. */
export function items(value: unknown): readonly unknown[] {
  if (Array.isArray(value)) return value;
  return value === undefined || value === null ? NO_ITEMS : [value];
}

export function textOf(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

/** Far above any real count, and low enough that sums and products of counts stay finite. */
const MAX_COUNT = 1e12;

/** A whole number of at least 0. Numeric strings count, because providers coerce them. */
export function countOf(value: unknown): number | undefined {
  const number = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
  return typeof number === 'number' && number >= 0 ? Math.min(Math.ceil(number), MAX_COUNT) : undefined;
}

/** The parsed value, or `undefined` if `text` is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
