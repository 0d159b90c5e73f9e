import type { TextRow } from '@tokenweir/sql';
import { stringify } from 'csv-stringify/sync';
import { type Field, headingOf } from './query.js';
import { groupColumn, SUMS } from './totals.js';

/**
 * Where a formula could begin besides the start of a field, which the library guards. Some spreadsheets trim a field first.
 * Those that expect semicolons do not see our quotes, and begin a cell at each semicolon or line break.
 */
const BEFORE_FORMULA = /(^\s+|[;\t\r\n][\s"]*)(?=[=+\-@])/g;

/** RFC 4180. The first page of a file has the headings, and the byte order mark that Excel needs to read UTF-8. */
export function csvOf(rows: readonly TextRow[], groups: readonly Field[], isFirstPage = true): string {
  const headings = [...groups.map(headingOf), ...SUMS];
  const records = rows.map((row) => [
    ...groups.map((_, index) => row[groupColumn(index)]),
    ...SUMS.map((column) => row[column]),
  ]);
  return stringify(isFirstPage ? [headings, ...records] : records, {
    bom: isFirstPage,
    record_delimiter: 'windows',
    cast: {
      // The sums are decimal text from the database, and must stay numbers.
      string: (value, { index }) =>
        index < groups.length
          ? { value: value.replace(BEFORE_FORMULA, "$1'"), quoted: true, escape_formulas: true }
          : value,
    },
  });
}
