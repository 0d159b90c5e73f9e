import { copyOf, digestOf } from '@tokenweir/common';

/** At three bytes to a character, this fits in an index entry, which PostgreSQL limits to about 2,700 bytes. */
const MAX_LENGTH = 512;
const KEPT_OF_LONG_TEXT = 200;

/** PostgreSQL's text and jsonb cannot hold a NUL, or half of a surrogate pair. */
const UNSTORABLE = /[\0\p{Surrogate}]/gu;
/** Most text is shown to need no change by this faster test. */
const MAY_BE_UNSTORABLE = /[\0\ud800-\udfff]/;

function escaped(text: string): string {
  return text.replace(UNSTORABLE, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/**
 * Text as the database holds it. What it cannot hold is spelt out, as in `\u0000`. Long text is cut and ends with its
 * digest, so that two long keys stay apart. Text that has been through here comes back unchanged.
 */
export function storedText(text: string): string {
  const storable = MAY_BE_UNSTORABLE.test(text) ? escaped(text) : text;
  if (storable.length <= MAX_LENGTH) return copyOf(storable);
  return `${copyOf(escaped(storable.slice(0, KEPT_OF_LONG_TEXT)))}...${digestOf(storable)}`;
}
