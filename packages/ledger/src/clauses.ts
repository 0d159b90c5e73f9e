import type { Bound, CheckedSelection, Field, Filter } from './query.js';
import { storedText } from './text.js';

/** Writes the parts of one statement about calls. Any text that a user wrote goes in as a parameter. */
export class Clauses {
  readonly values: unknown[] = [];
  readonly #selection: CheckedSelection;

  constructor(selection: CheckedSelection) {
    this.#selection = selection;
  }

  parameter(value: unknown, type: string): string {
    return `$${this.values.push(value)}::${type}`;
  }

  expressionOf({ kind, name }: Field): string {
    if (kind === 'column') return name;
    if (kind === 'label') return `(labels ->> ${this.parameter(storedText(name), 'text')}) collate "C"`;
    return `date_trunc('${name}', at at time zone ${this.parameter(this.#selection.timeZone, 'text')})`;
  }

  /** What a row has to meet to be selected. */
  conditions(): string[] {
    const { filters, from, to } = this.#selection;
    const conditions = filters.map((filter) => this.#conditionOf(filter));
    if (from !== undefined) conditions.push(`at >= ${this.#instantOf(from)}`);
    if (to !== undefined) conditions.push(`at < ${this.#instantOf(to)}`);
    return conditions;
  }

  #instantOf(bound: Bound): string {
    if (typeof bound === 'number') return `to_timestamp(${this.parameter(bound / 1000, 'float8')})`;
    // A cast from text would be repeated for every row, and double the time of a large query.
    return `(${this.parameter(bound, 'timestamp')} at time zone ${this.parameter(this.#selection.timeZone, 'text')})`;
  }

  #conditionOf({ field, texts, matchesNull }: Filter): string {
    const expression = this.expressionOf(field);
    const isListed = `${expression} = any(${this.parameter(texts, 'text[]')})`;
    return matchesNull ? `(${isListed} or ${expression} is null)` : isListed;
  }
}
